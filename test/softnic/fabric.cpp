#include "fabric.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "ledger.hpp"

namespace nic {
namespace {

constinit Fabric private_fabric{};
Fabric* attached = &private_fabric;
pid_t attached_process = 0;

Fabric* map_file(const char* path) {
  const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void* memory = file >= 0 && ftruncate(file, sizeof(Fabric)) == 0
                     ? mmap(nullptr, sizeof(Fabric), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    std::perror(sentence("softnic: cannot map SOFTNIC_FABRIC=", path).c_str());
    std::abort();
  }
  close(file);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // Yama lets only ancestors write here otherwise
  return static_cast<Fabric*>(memory);
}

// The scheduler's letter for a thread's state. It follows the name, which may itself hold brackets.
char thread_state(pid_t process, pid_t thread) {
  std::ifstream file{sentence("/proc/", process, "/task/", thread, "/stat")};
  std::string line;
  return std::getline(file, line) ? line.at(line.rfind(')') + 2) : 'X';
}

bool is_halted(const EngineEntry& engine) {
  return std::string_view{"TtZX"}.find(thread_state(engine.owner, engine.thread)) != std::string_view::npos;
}

// A stopped engine may never finish its write. Threads stop only outside system calls, so one that is still stopped
// after its target was emptied will write nothing when it resumes.
bool cancel_if_halted(EngineEntry& engine) {
  if (engine.owner == self() || !is_halted(engine)) return false;
  std::atomic_ref{engine.target.iov_len}.store(0);
  return is_halted(engine);
}

}  // namespace

Fabric& fabric() { return *attached; }

pid_t self() { return attached_process; }

void attach_fabric() {
  if (attached != &private_fabric) munmap(attached, sizeof(Fabric));
  const char* path = std::getenv("SOFTNIC_FABRIC");
  attached = path && *path ? map_file(path) : &private_fabric;
  attached_process = getpid();
}

bool is_dead(pid_t process) {
  const char state = thread_state(process, process);
  return state == 'Z' || state == 'X';
}

void quiesce() {
  for (EngineEntry& engine : fabric().engines.entries) {
    if (!engine.number) continue;
    const std::uint64_t epoch = engine.epoch;
    while (epoch % 2 && engine.epoch == epoch && !cancel_if_halted(engine)) std::this_thread::yield();
  }
}

}  // namespace nic
