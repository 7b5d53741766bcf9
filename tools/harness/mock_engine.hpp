#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tutti/options.hpp"
#include "tutti/stream.hpp"

namespace tutti::harness {

/// What an engine would bring to one rank, on any platform: memory, a stream, graphs and a timer.
///
/// When ranks are threads that share a GPU, anything that waits for the whole device deadlocks behind another rank's
/// spinning kernel. So allocate, copy and capture only while no rank has a collective in flight.
class MockEngine {
 public:
  using Work = std::function<void()>;

  virtual ~MockEngine() = default;

  virtual bool on_gpu() const = 0;

  /// Memory that lives until the next call of this function.
  virtual std::span<std::byte> allocate(std::size_t bytes) = 0;
  /// Copies in either direction, behind the stream's work, and waits.
  virtual void copy(std::byte* to, std::span<const std::byte> from) = 0;

  virtual Stream stream() = 0;
  virtual void synchronize() = 0;
  /// Records what `calls` puts on the stream, and returns what replays it. The host just calls it again.
  virtual Work capture(const Work& calls) = 0;

  /// Notes the time at this point of the stream.
  virtual void mark(std::size_t index) = 0;
  /// Microseconds between two marks, once the stream has passed them.
  virtual double between(std::size_t first, std::size_t second) = 0;
};

/// `marks` is how many marks the timer has.
std::unique_ptr<MockEngine> make_engine(Device device, std::size_t marks = 0);
std::unique_ptr<MockEngine> make_gpu_engine(int index, std::size_t marks);

/// 0 on a machine or in a build with no GPU. Call it before any other use of one, and before starting threads.
int count_gpus();
/// A device of the build's GPU platform, or the host in a build with none.
Device gpu_device(int index);
std::string gpu_name(int index);

}  // namespace tutti::harness
