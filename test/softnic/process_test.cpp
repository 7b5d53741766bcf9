#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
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
[[noreturn]] void run_peer(int socket) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Endpoint end{1};
  if (!connect_over(socket, end)) _exit(1);
  end.await_word(0, 41);
  end.words[1] = 42;
  end.sge.addr += 8;
  end.request.wr.rdma.remote_addr += 8;
  while (end.write() == IBV_WC_SUCCESS) continue;
  for (;;) pause();
}

struct Peer {
  Peer() {
    setenv("SOFTNIC_FABRIC", fabric.c_str(), 1);
    softnic::install(softnic::roce_rails(2, 1));
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0);
    process = fork();
    if (process == 0) run_peer(sockets[1]);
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
