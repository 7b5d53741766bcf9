// The least that an engine has: memory, loops that run on its device, and a step that is recorded once and replayed.
#pragma once

#include <functional>
#include <memory>
#include <tuple>

#include "launch.hpp"

#ifdef GPU

template <class Body>
__global__ void run_indices(int count, const Body body) {
  if (const auto index = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); index < count) body(index);
}

class Engine {
 public:
  Engine() { check(GPU(StreamCreate)(&stream_)); }
  ~Engine() { std::ignore = GPU(StreamDestroy)(stream_); }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Zeroed, and the engine's for life.
  template <class T>
  T* allocate(int count) {
    void* memory = nullptr;
    check(GPU(Malloc)(&memory, (count + 1) * sizeof(T)));
    memory_.emplace_back(memory, GPU(Free));
    check(GPU(MemsetAsync)(memory, 0, count * sizeof(T), stream_));
    return static_cast<T*>(memory);
  }

  template <class Body>
  void for_each(int count, const Body& body) {
    run_indices<<<count / 128 + 1, 128, 0, stream_>>>(count, body);
    check(GPU(GetLastError)());
  }

  std::function<void()> record(const std::function<void()>& step) {
    GPU(Graph_t) graph = nullptr;
    GPU(GraphExec_t) replay = nullptr;
    check(GPU(StreamBeginCapture)(stream_, GPU(StreamCaptureModeGlobal)));
    step();
    check(GPU(StreamEndCapture)(stream_, &graph));
    check(GPU(GraphInstantiateWithFlags)(&replay, graph, 0));
    check(GPU(GraphDestroy)(graph));
    return [this, owner = std::shared_ptr<std::remove_pointer_t<GPU(GraphExec_t)>>{replay, GPU(GraphExecDestroy)}] {
      check(GPU(GraphLaunch)(owner.get(), stream_));
    };
  }

  /// Waits for all earlier work.
  template <class T>
  std::vector<T> read(const T* from, int count) {
    std::vector<T> values(count);
    check(GPU(MemcpyAsync)(values.data(), from, count * sizeof(T), GPU(MemcpyDeviceToHost), stream_));
    check(GPU(StreamSynchronize)(stream_));
    return values;
  }

  tutti::Stream stream() const { return stream_; }

 private:
  static void check(GPU(Error_t) code) {
    if (code != GPU(Success)) throw tutti::Error(GPU(GetErrorString)(code));
  }

  GPU(Stream_t) stream_ = nullptr;
  std::vector<std::shared_ptr<void>> memory_;
};

#else

// NOLINTBEGIN(readability-convert-member-functions-to-static): as on a GPU
class Engine {
 public:
  template <class T>
  T* allocate(int count) {
    return static_cast<T*>(memory_.emplace_back(std::make_unique<T[]>(count)).get());
  }
  template <class Body>
  void for_each(int count, const Body& body) {
    for (int index = 0; index < count; ++index) body(index);
  }
  std::function<void()> record(const std::function<void()>& step) { return step; }
  template <class T>
  std::vector<T> read(const T* from, int count) {
    return {from, from + count};
  }
  tutti::Stream stream() const { return {}; }

 private:
  std::vector<std::shared_ptr<void>> memory_;
};
// NOLINTEND(readability-convert-member-functions-to-static)

#endif
