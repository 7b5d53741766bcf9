#include "softnic/softnic.hpp"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "softnic/endpoint.hpp"
#include "support/catch.hpp"

namespace {

std::string violations() {
  std::string all;
  for (const std::string& violation : softnic::violations()) all += violation + '\n';
  return all;
}

struct Installed {
  explicit Installed(const std::vector<softnic::Device>& devices) { softnic::install(devices); }
};

struct Link : Installed {
  explicit Link(const std::vector<softnic::Device>& devices = softnic::roce_rails(2, 1), int completions = 16)
      : Installed{devices}, a{0, completions} {
    aim();
  }
  void aim() {
    a.aim_at(b.card());
    b.aim_at(a.card());
  }
  void connect() {
    REQUIRE(a.connect() == 0);
    REQUIRE(b.connect() == 0);
  }
  Endpoint a, b{1};
};

void reregister(Endpoint& end, int access) {
  ibv_dereg_mr(end.mr);
  end.mr = ibv_reg_mr(end.pd, end.words.data(), Endpoint::kBytes, access);
}

}  // namespace

TEST_CASE("data lands before the signal that follows it") {
  Link link{GENERATE(softnic::infiniband_switch(2, 1), softnic::roce_rails(2, 1))};
  Endpoint& a = link.a;
  link.connect();
  std::iota(a.words.begin(), a.words.end(), 1);
  a.sge.length = Endpoint::kBytes - 32;
  a.request.send_flags = 0;
  REQUIRE(a.post() == 0);
  std::uint64_t signal = 77;
  a.sge = {reinterpret_cast<std::uint64_t>(&signal), 8, 0};
  a.request.wr.rdma.remote_addr += Endpoint::kBytes - 8;
  a.request.send_flags = IBV_SEND_INLINE;
  REQUIRE(a.post() == 0);
  link.b.await_word(a.words.size() - 1, 77);
  CHECK(std::equal(a.words.begin(), a.words.end() - 4, link.b.words.begin()));
  CHECK(softnic::sent_by("node0_hca0").writes == 2);
  CHECK(softnic::sent_by("node0_hca0").bytes == Endpoint::kBytes - 24);
  CHECK(softnic::queue_pairs().size() == 2);
  CHECK(softnic::regions().at(0).bytes == Endpoint::kBytes);
  CHECK(violations().empty());
}

TEST_CASE("an empty write with immediate data needs no key, but a receive") {
  Link link;
  link.connect();
  link.a.request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  link.a.request.imm_data = 5;
  link.a.request.num_sge = 0;
  link.a.request.wr.rdma = {};
  ibv_recv_wr receive{9, nullptr, nullptr, 0};
  ibv_recv_wr* bad = nullptr;
  REQUIRE(ibv_post_recv(link.b.qp, &receive, &bad) == 0);
  CHECK(link.a.write() == IBV_WC_SUCCESS);
  const ibv_wc received = link.b.completion();
  CHECK((received.wr_id == 9 && received.imm_data == 5));
  CHECK(link.a.write() == IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_CASE("a wrong or unanswered write fails, and breaks its queue pair") {
  struct Case {
    ibv_wc_status status;
    std::string violation;
    std::function<void(Link&)> spoil;
  };
  const auto source_gids = [](int a, int b) {
    return [=](Link& l) {
      l.a.attr.ah_attr.grh.sgid_index = a;
      l.b.attr.ah_attr.grh.sgid_index = b;
      l.aim();
    };
  };
  const auto read_only = [](Link& l) {
    reregister(l.b, IBV_ACCESS_LOCAL_WRITE);
    l.aim();
  };
  const std::vector<Case> cases{
      {IBV_WC_LOC_PROT_ERR, "names no region", [](Link& l) { l.a.sge.lkey = 0; }},
      {IBV_WC_LOC_PROT_ERR, "protection domain", [](Link& l) { l.a.sge.lkey = l.b.mr->lkey; }},
      {IBV_WC_LOC_PROT_ERR, "outside", [](Link& l) { --l.a.sge.addr; }},
      {IBV_WC_REM_ACCESS_ERR, "names no region", [](Link& l) { reregister(l.b, kWritable); }},
      {IBV_WC_REM_ACCESS_ERR, "protection domain", [](Link& l) { l.a.request.wr.rdma.rkey = l.a.mr->rkey; }},
      {IBV_WC_REM_ACCESS_ERR, "outside", [](Link& l) { l.a.request.wr.rdma.remote_addr += Endpoint::kBytes - 7; }},
      {IBV_WC_REM_ACCESS_ERR, "region does not allow", read_only},
      {IBV_WC_REM_ACCESS_ERR, "queue pair does not allow", [](Link& l) { l.b.attr.qp_access_flags = 0; }},
      {IBV_WC_REM_INV_REQ_ERR, "MTU", [](Link& l) { l.b.attr.path_mtu = IBV_MTU_1024; }},
      {IBV_WC_RETRY_EXC_ERR, "PSN", [](Link& l) { l.b.attr.rq_psn = 1; }},
      {IBV_WC_RETRY_EXC_ERR, "another queue pair", [](Link& l) { ++l.b.attr.dest_qp_num; }},
      {IBV_WC_RETRY_EXC_ERR, "", [](Link&) { softnic::set_cable("node1_hca0", false); }},
      {IBV_WC_RETRY_EXC_ERR, "", source_gids(2, 3)},
      {IBV_WC_RETRY_EXC_ERR, "", source_gids(1, 3)},
      {IBV_WC_RETRY_EXC_ERR, "", [](Link& l) { l.b.attr.ah_attr.grh.dgid = l.b.card().gid; }}};
  for (const Case& test : cases) {
    CAPTURE(&test - cases.data());
    Link link;
    test.spoil(link);
    link.connect();
    link.a.request.send_flags = 0;  // errors complete all the same
    CHECK(link.a.write() == test.status);
    CHECK(link.a.write() == IBV_WC_WR_FLUSH_ERR);
    CHECK(violations().empty() == test.violation.empty());
    CHECK_THAT(violations(), says(test.violation));
  }
}

TEST_CASE("the wiring decides which writes arrive") {
  auto devices = GENERATE(softnic::infiniband_switch(2, 1), softnic::roce_rails(2, 1));
  SECTION("large packets vanish") {
    devices[1].wire_mtu = 1024;
    Link link{devices};
    link.connect();
    CHECK(link.a.write() == IBV_WC_SUCCESS);
    link.a.sge.length = 1025;
    CHECK(link.a.write() == IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("segments are apart") {
    devices[1].segment = 1;
    Link link{devices};
    if (devices[0].link_layer == softnic::LinkLayer::ethernet) {
      CHECK(link.a.connect() == ETIMEDOUT);
    } else {
      link.connect();
      CHECK(link.a.write() == IBV_WC_RETRY_EXC_ERR);
    }
  }
  CHECK(violations().empty());
}

TEST_CASE("a write that waits holds up no other queue pair, and goes through when it can") {
  Link link;
  link.a.attr.rnr_retry = 7;  // the one wait that has no deadline to race against
  link.connect();
  link.a.request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  REQUIRE(link.a.post() == 0);
  Endpoint loop{0};
  loop.aim_at(loop.card());
  loop.request.wr.rdma.remote_addr += 8;
  REQUIRE(loop.connect() == 0);
  CHECK(loop.write() == IBV_WC_SUCCESS);
  ibv_recv_wr receive{};
  ibv_recv_wr* bad = nullptr;
  REQUIRE(ibv_post_recv(link.b.qp, &receive, &bad) == 0);
  CHECK(link.a.completion().status == IBV_WC_SUCCESS);
}

TEST_CASE("queue pairs follow the state machine") {
  auto devices = softnic::roce_rails(2, 1);
  devices[0].mtu = 1024;
  Link link{devices};
  Endpoint& a = link.a;
  CHECK(a.post() == EINVAL);
  CHECK(a.move_to(IBV_QPS_RTR, kToRtr) == EINVAL);
  CHECK(a.move_to(IBV_QPS_INIT, kToInit & ~IBV_QP_PORT) == EINVAL);
  CHECK(a.move_to(IBV_QPS_INIT, kToInit | IBV_QP_SQ_PSN) == EINVAL);
  CHECK(a.connect() == EINVAL);
  CHECK_THAT(violations(), says("port's 1024"));
  CHECK(softnic::violations().size() == 5);
  a.attr.path_mtu = link.b.attr.path_mtu = a.port.active_mtu;
  REQUIRE(a.connect() == 0);
  CHECK(a.write() == IBV_WC_RETRY_EXC_ERR);  // the peer is not yet in RTR
  REQUIRE(a.move_to(IBV_QPS_RESET) == 0);
  link.connect();
  CHECK(a.write() == IBV_WC_SUCCESS);
}

TEST_CASE("queues have limits") {
  Link link{softnic::roce_rails(2, 1), 2};
  Endpoint& a = link.a;
  link.connect();
  SECTION("only polling frees the send queue") {
    for (std::uint32_t i = 1; i <= Endpoint::kDepth; ++i) {
      a.request.send_flags = i == Endpoint::kDepth ? IBV_SEND_SIGNALED : 0;
      REQUIRE(a.post() == 0);
    }
    CHECK(a.post() == ENOMEM);
    CHECK(a.completion().status == IBV_WC_SUCCESS);
    CHECK(a.write() == IBV_WC_SUCCESS);
    CHECK_THAT(violations(), says("full send queue"));
  }
  SECTION("completions overrun") {
    for (int i = 0; i < 3; ++i) REQUIRE(a.post() == 0);
    while (ibv_poll_cq(a.cq, 0, nullptr) == 0) std::this_thread::yield();
    CHECK_THAT(violations(), says("overran"));
  }
  SECTION("inline data is short") {
    a.request.send_flags = IBV_SEND_INLINE;
    a.sge.length = Endpoint::kInlineBytes + 1;
    CHECK(a.post() == EINVAL);
    CHECK_THAT(violations(), says("max_inline_data"));
  }
}

TEST_CASE("objects are accounted for, and calls fail on request") {
  softnic::install(softnic::infiniband_switch(1, 1));
  {
    Endpoint a{0};
    CHECK(softnic::live_objects().size() == 5);
    CHECK_THROWS_WITH(softnic::install({}), says("has not been released"));
    CHECK(ibv_destroy_cq(a.cq) == EBUSY);
    CHECK(ibv_dealloc_pd(a.pd) == EBUSY);
    CHECK(ibv_close_device(a.context) == -1);
    softnic::fail_call("ibv_reg_mr", 2, ENOMEM);
    reregister(a, kWritable);
    CHECK(ibv_reg_mr(a.pd, a.words.data(), 8, kWritable | IBV_ACCESS_RELAXED_ORDERING) == nullptr);
    CHECK(errno == ENOMEM);
    CHECK(softnic::violations().size() == 3);
  }
  CHECK(softnic::live_objects().empty());
}

TEST_CASE("GID tables have types and holes") {
  auto devices = softnic::roce_rails(1, 1);
  devices[0].gids.at(2).index = 6;
  softnic::install(devices);
  const Endpoint a{0};
  std::array<ibv_gid_entry, 8> table{};
  CHECK(ibv_query_gid_ex(a.context, 1, 2, table.data(), 0) == ENODATA);
  REQUIRE(ibv_query_gid_table(a.context, table.data(), table.size(), 0) == 4);
  CHECK((table[3].gid_index == 6 && table[3].gid_type == IBV_GID_TYPE_ROCE_V1 && table[3].gid.raw[12] == 10));
}

TEST_CASE("a stale number does not reach the queue pair that took its slot") {
  Link link;
  link.connect();
  const std::uint32_t stale = link.b.qp->qp_num;
  do {
    ibv_destroy_qp(link.b.qp);
    link.b.create_qp();
  } while ((link.b.qp->qp_num - stale) % 8192);
  REQUIRE(link.b.connect() == 0);
  CHECK(link.a.write() == IBV_WC_RETRY_EXC_ERR);
  CHECK(violations().empty());
}

TEST_CASE("memory can be freed while a peer still writes to it") {
  softnic::install(softnic::roce_rails(2, 1));
  Endpoint a{0};
  auto b = std::make_unique<Endpoint>(1);
  a.aim_at(b->card());
  b->aim_at(a.card());
  REQUIRE((a.connect() == 0 && b->connect() == 0));
  a.sge.length = Endpoint::kBytes;
  std::thread writer{[&] {
    while (a.write() == IBV_WC_SUCCESS) continue;
  }};
  while (softnic::sent_by("node0_hca0").writes < 10) std::this_thread::yield();
  b.reset();
  writer.join();
  CHECK(violations().empty());
}

TEST_CASE("a device without inline data refuses it, and writes from registered memory") {
  std::vector<softnic::Device> devices = softnic::roce_rails(2, 1);
  devices[0].inlines = false;
  Link link{devices};
  link.connect();
  CHECK(link.a.write() == IBV_WC_SUCCESS);
  link.a.request.send_flags |= IBV_SEND_INLINE;
  CHECK(link.a.post() == EOPNOTSUPP);
}
