#include "defects.hpp"

#include <sys/uio.h>

#include <chrono>
#include <thread>

namespace nic {

void DefectiveLanding::Part::land() const {
  const iovec source{const_cast<char*>(bytes.data()), bytes.size()};
  const iovec target{to, bytes.size()};
  process_vm_writev(process, &source, 1, &target, 1, 0);
}

void DefectiveLanding::release() {
  if (!held_) return;
  std::this_thread::sleep_for(std::chrono::milliseconds{5});  // or a reader on a busy machine would miss it
  held_->land();
  held_.reset();
}

void DefectiveLanding::land(softnic::Defect defect, pid_t process, const Write& write) {
  using softnic::Defect;
  constexpr std::size_t kWord = 8;
  constexpr std::size_t kTile = 512;
  constexpr std::size_t kHeldBytes = 16 << 10;
  Part rest{process, write.to(), {write.from(), write.bytes}};
  if (defect == Defect::flipped_bits && write.bytes > kTile && write.bytes % (2 * kTile) == kTile)
    rest.bytes[kTile + 1] ^= 0x40;

  // A kernel's put with a signal is such a write with no completion, then a sequence number, then the signal.
  const bool holds = defect == Defect::torn_words || (defect == Defect::late_data && !write.signalled) ||
                     (defect == Defect::early_acks && write.signalled);
  if (holds && write.bytes == kHeldBytes) {
    release();
    const std::size_t bytes = defect == Defect::torn_words ? kWord / 2 : kWord;
    held_ = Part{process, rest.to, rest.bytes.substr(0, bytes)};
    completions_left_ = defect == Defect::late_data ? 2 : 1;
    rest.to += bytes, rest.bytes.erase(0, bytes);
  }
  rest.land();
  if (defect == Defect::torn_words) release();
}

}  // namespace nic
