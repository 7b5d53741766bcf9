#include <algorithm>
#include <chrono>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "softnic/endpoint.hpp"
#include "softnic/softnic.hpp"
#include "support/catch.hpp"

namespace {

using namespace std::chrono_literals;
using softnic::Cut;

/// Node 0 writes to node 1, or through it to node 2.
struct Hop {
  explicit Hop(bool forwarded = false) {
    softnic::install(forwarded ? softnic::spark_ring(4, softnic::Forwarding::kernel) : softnic::roce_rails(2, 1));
    a = std::make_unique<Endpoint>(0);
    b = std::make_unique<Endpoint>(forwarded ? 9 : 1);
    a->aim_at(b->card());
    b->aim_at(a->card());
    REQUIRE((a->connect() == 0 && b->connect() == 0));
  }

  /// Writes `value` from `count` words at `from` to those at `to`.
  void post(std::size_t from, std::size_t to, std::uint64_t value, std::uint32_t count = 1) const {
    std::fill_n(&a->words.at(from), count, a->request.wr_id = value);
    a->sge.length = count * sizeof value;
    a->sge.addr = reinterpret_cast<std::uint64_t>(&a->words.at(from));
    a->request.wr.rdma.remote_addr = reinterpret_cast<std::uint64_t>(&b->words.at(to));
    REQUIRE(a->post() == 0);
  }

  std::uint64_t word(std::size_t index) const { return std::atomic_ref{b->words.at(index)}.load(); }

  void expect_giving_up() const {
    CHECK(a->completion().status == IBV_WC_RETRY_EXC_ERR);
    CHECK(a->completion().status == IBV_WC_WR_FLUSH_ERR);
  }

  std::unique_ptr<Endpoint> a, b;
};

}  // namespace

TEST_CASE("chaos keeps the order of a queue pair's writes and completions") {
  const Hop link{GENERATE(false, true)};
  softnic::set_chaos({.seed = test_seed(), .late_writes = 0.3, .lost_writes = 0.2, .late_acks = 0.3, .pauses = 0.05});
  for (std::uint64_t first = 1; first < 200; first += Endpoint::kDepth) {
    if (first > 150) softnic::set_chaos({});
    for (std::uint32_t i = 0; i < Endpoint::kDepth; ++i) link.post(i, 0, first + i);
    for (std::uint32_t i = 0; i < Endpoint::kDepth; ++i) {
      const ibv_wc done = link.a->completion();
      REQUIRE((done.status == IBV_WC_SUCCESS && done.wr_id == first + i));
      REQUIRE(link.word(0) >= first + i);
    }
    REQUIRE(link.word(0) == first + Endpoint::kDepth - 1);
  }
  CHECK(softnic::violations().empty());
}

TEST_CASE("each kind of chaos takes time") {
  const Hop link;
  softnic::set_chaos(GENERATE(softnic::Chaos{.late_writes = 1}, softnic::Chaos{.lost_writes = 1},
                              softnic::Chaos{.late_acks = 1}, softnic::Chaos{.pauses = 1}));
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 20; ++i) REQUIRE(link.a->write() == IBV_WC_SUCCESS);
  CHECK(std::chrono::steady_clock::now() - start > 10ms);
}

TEST_CASE("late writes are overtaken by those of another queue pair") {
  const Hop link;
  Endpoint a{0};
  Endpoint b{1};
  a.aim_at(b.card());
  b.aim_at(a.card());
  REQUIRE((a.connect() == 0 && b.connect() == 0));
  REQUIRE(a.write() == IBV_WC_SUCCESS);  // in step, two queue pairs of the same devices have the same luck
  softnic::set_chaos({.seed = test_seed(), .late_writes = 0.5});
  bool overtaken = false;
  for (std::uint64_t value = 1; value < 1000 && !overtaken; ++value) {
    link.post(0, 0, value);
    a.words[0] = value;
    REQUIRE(a.write() == IBV_WC_SUCCESS);
    overtaken = link.word(0) != value;
    REQUIRE(link.a->completion().status == IBV_WC_SUCCESS);
  }
  CHECK(overtaken);
}

TEST_CASE("a scrambled write shows whole words out of order, and ends before the next write and its completion") {
  constexpr std::uint32_t kWords = 1024;
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  const Hop link{GENERATE(false, true)};
  softnic::set_chaos({.seed = test_seed(), .scrambled_writes = 1});
  int most_gaps = 0;
  for (std::uint64_t lap = 1; lap < 256; ++lap) {
    const std::uint64_t value = lap * kEachByte;
    link.post(0, 0, value, kWords);
    link.post(kWords, kWords, lap);
    for (bool is_due = false; !is_due; std::this_thread::yield()) {
      is_due = link.word(kWords) == lap;
      // Read backwards, a write that lands in order shows no old word after a new one.
      int gaps = 0;
      bool was_new = false;
      for (std::size_t index = kWords; index-- > 0;) {
        const std::uint64_t word = link.word(index);
        if (word != value && (is_due || word != value - kEachByte)) FAIL("word " << index << " is " << word);
        gaps += was_new && word != value;
        was_new = word == value;
      }
      most_gaps = std::max(most_gaps, gaps);
    }
    for (int i = 0; i < 2; ++i) REQUIRE(link.a->completion().status == IBV_WC_SUCCESS);
  }
  CHECK(most_gaps > 100);
  CHECK(softnic::violations().empty());
}

TEST_CASE("a scrambled write that starts or ends inside a word has landed exactly by its completion") {
  const Hop link;
  softnic::set_chaos({.seed = test_seed(), .scrambled_writes = 1});
  const std::size_t target = GENERATE(0, 3);
  link.a->sge.length = GENERATE(9, 16, 5001);
  link.a->request.wr.rdma.remote_addr += target;
  std::iota(link.a->words.begin(), link.a->words.end(), 0x1122334455667788);
  auto expected = link.b->words;
  std::ranges::copy(std::as_bytes(std::span{link.a->words}).first(link.a->sge.length),
                    &std::as_writable_bytes(std::span{expected})[target]);
  REQUIRE(link.a->write() == IBV_WC_SUCCESS);
  CHECK(link.b->words == expected);
}

TEST_CASE("writes whose acknowledgements are lost land, and fail") {
  const bool forwarded = GENERATE(false, true);
  const Hop link{forwarded};
  softnic::cut_cable(forwarded ? "node1_rocep1s0f0" : "node1_hca0", Cut::acks_lost);
  link.post(0, 0, 5);
  link.b->await_word(0, 5);
  link.post(1, 1, 6);
  link.expect_giving_up();
  link.post(2, 2, 7);
  CHECK(link.a->completion().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(link.word(2) == 0);
}

TEST_CASE("a write whose acknowledgement comes after all lands only once") {
  const Hop link;
  softnic::cut_cable("node0_hca0", Cut::acks_lost);
  link.post(0, 0, 5);
  link.b->await_word(0, 5);
  std::atomic_ref{link.b->words[0]}.store(0);
  softnic::set_cable("node0_hca0", true);
  link.a->completion();  // on a busy machine the retries may have run out
  CHECK(link.word(0) == 0);
}

TEST_CASE("lingering writes land after their sender gave up") {
  const Hop link;
  softnic::cut_cable("node1_hca0", Cut::writes_linger);
  link.post(0, 0, 5);
  CHECK(link.a->completion().status == IBV_WC_RETRY_EXC_ERR);
  link.a->words[0] = 9;
  ibv_destroy_qp(link.a->qp);
  link.a->create_qp();
  link.b->await_word(0, 5);
  CHECK(softnic::violations().empty());
}

TEST_CASE("no write lands after a clean cut, or once its receiver is reset or destroyed") {
  const Hop link;
  softnic::cut_cable("node1_hca0", Cut::writes_linger);
  const int fence = GENERATE(0, 1, 2);
  if (fence == 0) softnic::cut_cable("node0_hca0", Cut::clean);
  link.post(0, 0, 5);
  link.post(1, 0, 6);
  link.expect_giving_up();
  if (fence == 1) REQUIRE((link.b->move_to(IBV_QPS_RESET) == 0 && link.b->connect() == 0));
  if (fence == 2) ibv_destroy_qp(link.b->qp), link.b->create_qp();
  const std::uint64_t fenced = fence == 0 ? 0 : link.word(0);
  std::this_thread::sleep_for(200ms);
  CHECK(link.word(0) == fenced);
  CHECK(softnic::violations().empty());
}
