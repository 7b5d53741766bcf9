#include "bench/arena.hpp"

#include <algorithm>

#include "bench/instruments.hpp"
#include "lib/base/error.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::bench {
namespace {

/// Calls rotate over this many inputs, a stride apart, so that a stale tile cannot pass for a fresh one.
constexpr std::size_t kInputs = 3;
constexpr std::size_t kStride = 4096;
constexpr std::size_t kReplays = 15;
constexpr std::size_t kMostStamps = 2000;
constexpr std::size_t kStampBytes = 16 << 10;

double percentile(std::vector<double> values, std::size_t percent) {
  std::ranges::sort(values);
  return values[values.size() * percent / 100];
}

}  // namespace

Arena::Arena(int ranks, std::span<const Job> jobs, Mode mode) : mode_(mode) {
  const Job largest = std::ranges::max(jobs, {}, &Job::count);
  const std::size_t bytes = detail::round_up(largest.bytes(ranks), kStride);  // which fits any collective of that size
  in_count_ = bytes / sizeof(bf16) + kInputs * kStride;
  while (std::cmp_less(benches_.size(), ranks)) benches_.push_back(harness::make_engine(Device::cuda(0), 2));
  load_instruments();
  if (mode == Mode::beside) load_.emplace();
  for (const auto& bench : benches_) {
    stamps_.push_back(bench->allocate(kStampBytes + in_count_ * sizeof(bf16) + kInputs * bytes + kStride).data());
    in_.push_back(stamps_.back() + kStampBytes), out_.push_back(in_.back() + in_count_ * sizeof(bf16));
  }
}

void Arena::take(const Inputs& inputs) {
  inputs_ = &inputs;
  for (int rank = 0; rank < ranks(); ++rank) {
    const std::vector values = inputs.of(rank, 0, in_count_);
    benches_[rank]->copy(in_[rank], std::as_bytes(std::span{values}));
  }
}

std::size_t Arena::calls_a_run(const Job& job) const {
  if (job.bytes(ranks()) > (16 << 20)) return kInputs;
  return job.bytes(ranks()) > (1 << 20) ? 12 : 99;
}

double Arena::replayed(Contender& contender, const Job& job) {
  const bool reshapes = job.rows > 1 && contender.needs_reshaping();
  const Job own{job.collective, job.count, reshapes ? 1 : job.rows, job.offset};
  const double microseconds = time_in_mode(own, calls_of(contender, own));
  check(own, contender.may_round());
  if (!reshapes) return microseconds;
  const Step reshape = [&](int rank, std::size_t) {
    launch_reshape(out_[rank], out_[rank] + job.out_bytes(ranks()), benches_.size(), job.rows,
                   job.in_bytes(ranks()) / job.rows, stream(rank));
  };
  return microseconds + time(calls_a_run(job), true, reshape).stream;
}

Arena::Details Arena::details(Contender& contender, const Job& job) {
  const Step call = calls_of(contender, job);
  const Times eager = time(calls_a_run(job), false, call);
  const Times empty = time(calls_a_run(job), false, [&](int rank, std::size_t) { launch_nothing(stream(rank)); });
  const std::size_t stamps = std::min(20 * calls_a_run(job), kMostStamps);
  const double stamping = percentile(stamped(stamps, [](int, std::size_t) {}), 50);
  const std::vector singles = stamped(stamps, call);
  check(job, contender.may_round());
  return {percentile(singles, 50) - stamping, percentile(singles, 99) - stamping, eager.stream, eager.host, empty.host};
}

/// It also spoils the outputs.
Arena::Step Arena::calls_of(Contender& contender, const Job& job) {
  const std::size_t offset = job.offset * sizeof(bf16);
  harness::throw_any(harness::run_threads(ranks(), [&](int rank, const harness::Meet&) {
    contender.prepare(rank, job, in_[rank], out_[rank], stream(rank));
  }));
  for (int rank = 0; rank < ranks(); ++rank) {
    cudaMemsetAsync(out_[rank] + offset, 0xff, kInputs * job.out_bytes(ranks()), stream(rank));
    benches_[rank]->synchronize();
  }
  return [this, &contender, job, offset](int rank, std::size_t number) {
    contender.call(rank, job, input(rank, number) + offset, output(job, rank, number) + offset, stream(rank));
  };
}

std::byte* Arena::input(int rank, std::size_t number) const {
  return in_[rank] + number % kInputs * kStride * sizeof(bf16);
}

std::byte* Arena::output(const Job& job, int rank, std::size_t number) const {
  return out_[rank] + number % kInputs * job.out_bytes(ranks());
}

/// What a call adds to the kernels that are in its stream anyway.
double Arena::time_in_mode(const Job& job, const Step& call) {
  const auto time_of = [&](const Step& step) { return time(calls_a_run(job), true, step).stream; };
  if (mode_ != Mode::between) return time_of(call);
  const Step dependent = [&](int rank, std::size_t number) {
    launch_dependent(output(job, rank, number), input(rank, number + 1), job.count * sizeof(bf16), stream(rank));
  };
  return time_of([&](int rank, std::size_t number) { call(rank, number), dependent(rank, number); }) -
         time_of(dependent);
}

Arena::Times Arena::time(std::size_t steps, bool in_graph, const Step& step) {
  std::vector<harness::MockEngine::Work> runs;
  for (int rank = 0; rank < ranks(); ++rank) {
    runs.emplace_back([&, rank] {
      for (std::size_t number = 0; number < steps; ++number) step(rank, number);
    });
    if (in_graph) runs.back() = benches_[rank]->capture(runs.back());
  }
  std::vector<double> on_stream(kReplays);
  std::vector<double> on_host(kReplays);
  for (std::size_t replay = 0; replay < kReplays; ++replay) {
    std::vector<double> host(benches_.size());
    const auto run = [&](int rank, const harness::Meet&) {
      runs[rank]();  // brings the ranks into step
      benches_[rank]->mark(0);
      const detail::Time start = detail::Clock::now();
      runs[rank]();
      host[rank] = std::chrono::duration<double, std::micro>{detail::Clock::now() - start}.count();
      benches_[rank]->mark(1);
      benches_[rank]->synchronize();
    };
    const auto run_all = [&] { harness::throw_any(harness::run_threads(ranks(), run)); };
    load_ ? load_->beside(run_all) : run_all();
    for (const auto& bench : benches_) on_stream[replay] = std::max(on_stream[replay], bench->between(0, 1));
    on_host[replay] = std::ranges::max(host);
  }
  const auto count = static_cast<double>(steps);
  return {percentile(on_stream, 50) / count, percentile(on_host, 50) / count};
}

/// The times between stamps that follow each step, of all ranks, in the last of some replays.
std::vector<double> Arena::stamped(std::size_t steps, const Step& step) {
  std::vector<std::uint64_t> stamps(steps);
  std::vector<harness::MockEngine::Work> replays(benches_.size());
  for (int rank = 0; rank < ranks(); ++rank) {
    replays[rank] = benches_[rank]->capture([&] {
      for (std::size_t number = 0; number < steps; ++number)
        step(rank, number), launch_stamp(reinterpret_cast<std::uint64_t*>(stamps_[rank]) + number, stream(rank));
    });
  }
  harness::throw_any(harness::run_threads(ranks(), [&](int rank, const harness::Meet&) {
    replays[rank](), replays[rank](), benches_[rank]->synchronize();
  }));
  std::vector<double> times;
  for (int rank = 0; rank < ranks(); ++rank) {
    benches_[rank]->copy(reinterpret_cast<std::byte*>(stamps.data()), {stamps_[rank], steps * sizeof stamps[0]});
    for (std::size_t i = 1; i < steps; ++i) times.push_back(static_cast<double>(stamps[i] - stamps[i - 1]) / 1000);
  }
  return times;
}

void Arena::check(const Job& job, bool may_round) {
  std::vector<bf16> got(job.out_bytes(ranks()) / sizeof(bf16));
  for (int rank = 0; rank < ranks(); ++rank) {
    for (std::size_t number = 0; number < kInputs; ++number) {
      const std::span bytes = std::as_writable_bytes(std::span{got});
      benches_[rank]->copy(bytes.data(), {output(job, rank, number) + job.offset * sizeof(bf16), bytes.size()});
      if (!is_right(job, rank, number * kStride + job.offset, got, may_round))
        detail::fail("rank {} has a wrong result at {} bytes", rank, job.bytes(ranks()));
    }
  }
}

bool Arena::is_right(const Job& job, int rank, std::size_t first, std::span<const bf16> got, bool may_round) const {
  if (job.scatters()) first += rank * job.count;
  if (has_op(job.collective)) return inputs_->is_sum(got, first, may_round);
  if (!job.gathers())
    return inputs_->is_copy(got, job.collective == Collective::send ? (rank + ranks() - 1) % ranks() : 0, first);
  const std::size_t width = job.count / job.rows;
  for (std::size_t row = 0; row < job.rows; ++row)
    for (int sender = 0; sender < ranks(); ++sender, got = got.subspan(width))
      if (!inputs_->is_copy(got.first(width), sender, first + row * width)) return false;
  return true;
}

}  // namespace tutti::bench
