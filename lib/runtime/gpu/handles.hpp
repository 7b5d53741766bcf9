// Owners of the GPU runtime's handles, and its errors as exceptions.
#pragma once

#include <memory>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "lib/base/error.hpp"
#include "lib/base/owner.hpp"
#include "lib/runtime/gpu/api.hpp"

namespace tutti::detail::gpu {

inline void check(TUTTI_GPU(Error_t) code, std::string_view doing) {
  if (code == TUTTI_GPU(Success)) return;
  std::ignore = TUTTI_GPU(GetLastError)();  // or the engine would take it for one of its own
  fail("{} failed to {}: {}", kName, doing, TUTTI_GPU(GetErrorString)(code));
}

template <class Handle, auto Release>
void release(Handle handle) noexcept {
  std::ignore = Release(handle);
}
template <class Handle, auto Release>
using Owned = Owner<std::remove_pointer_t<Handle>, release<Handle, Release>>;

using Memory = Owned<void*, TUTTI_GPU(Free)>;
using Pinned = Owned<void*, TUTTI_GPU(HostUnregister)>;
using Event = Owned<TUTTI_GPU(Event_t), TUTTI_GPU(EventDestroy)>;
using Queue = Owned<TUTTI_GPU(Stream_t), TUTTI_GPU(StreamDestroy)>;
using Graph = Owned<TUTTI_GPU(Graph_t), TUTTI_GPU(GraphDestroy)>;
using Replay = Owned<TUTTI_GPU(GraphExec_t), TUTTI_GPU(GraphExecDestroy)>;

inline Memory allocate(std::size_t bytes) {
  void* memory = nullptr;
  check(TUTTI_GPU(Malloc)(&memory, bytes), fmt::format("allocate {} bytes", bytes));
  return Memory{memory};
}

inline Event make_event(unsigned flags) {
  TUTTI_GPU(Event_t) event = nullptr;
  check(TUTTI_GPU(EventCreateWithFlags)(&event, flags), "make an event");
  return Event{event};
}

inline Queue make_stream() {
  TUTTI_GPU(Stream_t) stream = nullptr;
  check(TUTTI_GPU(StreamCreateWithFlags)(&stream, TUTTI_GPU(StreamNonBlocking)), "make a stream");
  return Queue{stream};
}

/// Makes a device current for its lifetime. Errors are left for the calls that follow to report.
class OnDevice {
 public:
  explicit OnDevice(int index) noexcept : index_(index), before_(index) {
    std::ignore = TUTTI_GPU(GetDevice)(&before_);
    if (before_ != index_) std::ignore = TUTTI_GPU(SetDevice)(index_);
  }
  ~OnDevice() {
    if (before_ != index_ && worth_returning_to(before_)) std::ignore = TUTTI_GPU(SetDevice)(before_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

 private:
  int index_, before_;
};

/// For its lifetime, this thread's calls do not spoil a graph that another is capturing.
class OutsideCaptures {
 public:
  OutsideCaptures() { swap(); }
  ~OutsideCaptures() { swap(); }
  OutsideCaptures(const OutsideCaptures&) = delete;
  OutsideCaptures& operator=(const OutsideCaptures&) = delete;

 private:
  void swap() { std::ignore = TUTTI_GPU(ThreadExchangeStreamCaptureMode)(&mode_); }

  TUTTI_GPU(StreamCaptureMode) mode_ = TUTTI_GPU(StreamCaptureModeRelaxed);
};

}  // namespace tutti::detail::gpu
