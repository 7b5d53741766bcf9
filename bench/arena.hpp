#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "bench/contender.hpp"
#include "bench/inputs.hpp"
#include "bench/memory_load.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tutti/dtype.hpp"

namespace tutti::bench {

/// What else the GPU does.
enum class Mode {
  back_to_back,
  between,  // a kernel reads each call's output and writes the next one's input
  beside,   // another stream's kernel keeps the memory busy
};

/// The ranks' streams and buffers.
/// Times are microseconds a call, of the slowest rank. Each measurement throws if a result is wrong.
class Arena {
 public:
  struct Details {
    double median, p99;         // of single calls in graph replay, between readings of the GPU's clock
    double eager;               // back to back
    double host, empty_launch;  // what an eager call takes of its thread's time, and what an empty kernel does
  };

  Arena(int ranks, std::span<const Job> jobs, Mode mode);

  /// They must outlast their use.
  void take(const Inputs& inputs);

  /// The median over graph replays.
  double replayed(Contender& contender, const Job& job);
  Details details(Contender& contender, const Job& job);

 private:
  /// Puts a rank's work of that number on its stream.
  using Step = std::function<void(int rank, std::size_t number)>;
  struct Times {
    double stream, host;
  };

  Step calls_of(Contender& contender, const Job& job);
  double time_in_mode(const Job& job, const Step& call);
  Times time(std::size_t steps, bool in_graph, const Step& step);
  std::vector<double> stamped(std::size_t steps, const Step& step);
  void check(const Job& job, bool may_round);
  bool is_right(const Job& job, int rank, std::size_t first, std::span<const bf16> got, bool may_round) const;
  std::size_t calls_a_run(const Job& job) const;

  int ranks() const { return static_cast<int>(benches_.size()); }
  std::byte* input(int rank, std::size_t number) const;
  std::byte* output(const Job& job, int rank, std::size_t number) const;
  cudaStream_t stream(int rank) const { return static_cast<cudaStream_t>(benches_[rank]->stream().handle()); }

  Mode mode_;
  std::optional<MemoryLoad> load_;
  const Inputs* inputs_ = nullptr;
  std::size_t in_count_;
  std::vector<std::unique_ptr<harness::MockEngine>> benches_;
  std::vector<std::byte*> stamps_, in_, out_;
};

}  // namespace tutti::bench
