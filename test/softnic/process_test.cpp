#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "softnic/endpoint.hpp"
#include "softnic/softnic.hpp"
#include "support/catch.hpp"

namespace {

bool connect_over(int socket, Endpoint& end) {
  Card card = end.card();
  if (write(socket, &card, sizeof card) < 0 || read(socket, &card, sizeof card) != sizeof card) return false;
  end.aim_at(card);
  char ready = 0;
  return end.connect() == 0 && write(socket, &ready, 1) == 1 && read(socket, &ready, 1) == 1;
}

// Answers 41 in its first word with 42 in the peer's second, over and over.
[[noreturn]] void run_peer(int socket, int device, std::uint32_t flow_label) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Endpoint end{device};
  end.attr.ah_attr.grh.flow_label = flow_label;
  if (!connect_over(socket, end)) _exit(1);
  end.await_word(0, 41);
  end.words[1] = 42;
  end.sge.addr += 8;
  end.request.wr.rdma.remote_addr += 8;
  while (end.write() == IBV_WC_SUCCESS) continue;
  for (;;) pause();
}

struct Peer {
  explicit Peer(const std::vector<softnic::Device>& devices = softnic::roce_rails(2, 1), int device = 1,
                std::uint32_t flow_label = 0) {
    setenv("SOFTNIC_FABRIC", fabric.c_str(), 1);
    softnic::install(devices);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    process = fork();
    if (process == 0) run_peer(sockets[1], device, flow_label);
    REQUIRE(process > 0);
    close(sockets[1]);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    kill(process, SIGKILL);
    waitpid(process, nullptr, 0);
    close(sockets[0]);
    unsetenv("SOFTNIC_FABRIC");
    unlink(fabric.c_str());
  }

  void signal_and_await(int signal, int change) const {
    siginfo_t info{};
    REQUIRE(kill(process, signal) == 0);
    REQUIRE(waitid(P_PID, process, &info, change | WNOWAIT) == 0);
  }

  std::string fabric = std::filesystem::temp_directory_path() / ("softnic-" + std::to_string(getpid()));
  int sockets[2]{};
  pid_t process = 0;
};

// The environment is read once, so each setting needs a new process.
std::string output_with(const std::string& variables, const std::string& tag = "[describe]") {
  const std::string command = "ulimit -c 0; exec env SOFTNIC_TEST_CHILD=1 " + variables + " '" +
                              std::filesystem::read_symlink("/proc/self/exe").string() + "' '" + tag + "' 2>&1";
  FILE* pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  REQUIRE(pipe);
  std::string output;
  for (char line[256]; std::fgets(line, sizeof line, pipe);) output += line;
  pclose(pipe);
  return output;
}

}  // namespace

TEST_CASE("writes cross between processes", "[fork]") {
  const Peer peer;
  Endpoint end{0};
  REQUIRE(connect_over(peer.sockets[0], end));
  end.words[0] = 41;
  REQUIRE(end.write() == IBV_WC_SUCCESS);
  end.await_word(1, 42);

  SECTION("a stopped process still receives, and a killed one does not") {
    end.sge.length = GENERATE(0, 8);
    peer.signal_and_await(SIGSTOP, WSTOPPED);
    CHECK(end.write() == IBV_WC_SUCCESS);
    peer.signal_and_await(SIGKILL, WEXITED);
    CHECK(end.write() == IBV_WC_RETRY_EXC_ERR);
  }
  SECTION("a writer stopped in mid-write neither delays a reset nor writes after it") {
    peer.signal_and_await(SIGSTOP, WSTOPPED);
    REQUIRE(end.move_to(IBV_QPS_RESET) == 0);
    end.words[1] = 0;
    peer.signal_and_await(SIGCONT, WCONTINUED);
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    CHECK(end.words[1] == 0);
  }
  CHECK(softnic::violations().empty());
}

TEST_CASE("forwarded writes cross between processes", "[fork]") {
  const std::uint32_t peer_label = GENERATE(16383, 0);
  const Peer peer{softnic::spark_ring(4, softnic::Forwarding::nic), 9, peer_label};
  Endpoint end{0};
  end.attr.ah_attr.grh.flow_label = 16383;
  REQUIRE(connect_over(peer.sockets[0], end));
  end.words[0] = 41;
  REQUIRE(end.write() == (peer_label ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR));
  if (peer_label) end.await_word(1, 42);
}

TEST_CASE("describe the hardware that the environment gives", "[.describe]") {
  if (!std::getenv("SOFTNIC_TEST_CHILD")) return;  // Catch2 2 runs hidden cases when a filter only excludes
  Endpoint a{0};
  Endpoint b{9};
  a.aim_at(b.card());
  b.aim_at(a.card());
  const bool connects = a.connect() == 0 && b.connect() == 0;
  std::printf("%s: up %d, connects %d, answers %d\n", b.context->device->name,
              Endpoint{1}.port.state == IBV_PORT_ACTIVE, connects, connects && a.write() == IBV_WC_SUCCESS);
}

TEST_CASE("the environment chooses the cabling", "[fork]") {
  CHECK_THAT(output_with("SOFTNIC_NODES=5 SOFTNIC_CABLING="), says("node4_hca1: up 1, connects 1, answers 1"));
  CHECK_THAT(output_with("SOFTNIC_CABLING=ring"), says("node2_rocep1s0f1: up 1, connects 0"));
  CHECK_THAT(output_with("SOFTNIC_CABLING=ring SOFTNIC_FORWARDING=nic"), says("up 1, connects 1, answers 0"));
  CHECK_THAT(output_with("SOFTNIC_CABLING=chain SOFTNIC_FORWARDING=kernel"), says("up 0, connects 1, answers 1"));
  CHECK_THAT(output_with("SOFTNIC_CABLING=star"), says("SOFTNIC_CABLING=star is not switch, ring or chain"));
  CHECK_THAT(output_with("SOFTNIC_FORWARDING=on"), says("SOFTNIC_FORWARDING=on is not off, nic or kernel"));
}

TEST_CASE("list the devices that the environment shows, and try the first", "[.list]") {
  if (!std::getenv("SOFTNIC_TEST_CHILD")) return;
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  std::printf("%d devices:", count);
  for (ibv_device** device = list; *device; ++device) std::printf(" %s", ibv_get_device_name(*device));
  ibv_context* context = ibv_open_device(list[0]);
  ibv_free_device_list(list);
  ibv_pd* pd = ibv_alloc_pd(context);
  ibv_mr* region = ibv_reg_mr(pd, &count, sizeof count, kWritable);
  std::printf("; registering gives %d", region ? 0 : errno);
  ibv_gid_entry gid{};
  if (ibv_query_gid_ex(context, 1, 3, &gid, 0) == 0)
    std::printf("; GID 3 is v%d", gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1);
  ibv_cq* cq = ibv_create_cq(context, 1, nullptr, nullptr, 0);
  ibv_qp_init_attr shape{nullptr, cq, cq, nullptr, {1, 1, 1, 1, 8}, IBV_QPT_RC, 0};
  ibv_qp* pair = ibv_create_qp(pd, &shape);
  std::printf("; %u inline bytes\n", shape.cap.max_inline_data);
  ibv_destroy_qp(pair), ibv_destroy_cq(cq), ibv_dereg_mr(region), ibv_dealloc_pd(pd), ibv_close_device(context);
}

TEST_CASE("the environment shows a process one node, and takes abilities from its devices", "[fork]") {
  const auto list = [](const std::string& variables) { return output_with(variables, "[list]"); };
  CHECK_THAT(list("SOFTNIC_NODES=12 SOFTNIC_NODE=1"), says("2 devices: mlx5_0 mlx5_1;"));
  CHECK_THAT(
      list("SOFTNIC_CABLING=ring SOFTNIC_NODE=2"),
      says("4 devices: rocep1s0f0 rocep1s0f1 roceP2p1s0f0 roceP2p1s0f1; registering gives 0; GID 3 is v2; 8 inline"));
  CHECK_THAT(list("SOFTNIC_PINNING=off"), says("registering gives " + std::to_string(ENOMEM)));
  CHECK_THAT(list("SOFTNIC_CABLING=ring SOFTNIC_ROCE=v1"), says("GID 3 is v1"));
  CHECK_THAT(list("SOFTNIC_INLINE=off"), says("; 0 inline bytes"));
  CHECK_THAT(list("SOFTNIC_INLINE=no"), says("SOFTNIC_INLINE=no is not on or off"));
}
