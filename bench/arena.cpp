#include "bench/arena.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "bench/instruments.hpp"
#include "lib/base/error.hpp"
#include "tools/harness/threads.hpp"

namespace tutti::bench {
namespace {

/// Calls rotate over this many inputs, a stride apart, so that a stale tile cannot pass for a fresh one.
constexpr std::size_t kInputs = 3;
constexpr std::size_t kStride = 4096;
/// In elements. No chunk or row is a multiple of this prime.
constexpr std::size_t kPeriod = 100'003;
constexpr std::size_t kReplays = 15;
constexpr std::size_t kMostStamps = 2000;
constexpr std::size_t kStampBytes = 16 << 10;

std::size_t calls_a_run(const Job& job) {
  if (job.bytes > (16 << 20)) return kInputs;
  return job.bytes > (1 << 20) ? 12 : 99;
}

double percentile(std::vector<double> values, std::size_t percent) {
  std::ranges::sort(values);
  return values[values.size() * percent / 100];
}

/// Appends `count` elements of an endless repetition of `period`, from `first` on.
void append_repeated(std::vector<bf16>& to, std::span<const bf16> period, std::size_t first, std::size_t count) {
  for (first %= kPeriod; count != 0; first = 0) {
    const std::span part = period.subspan(first, std::min(count, kPeriod - first));
    to.insert(to.end(), part.begin(), part.end());
    count -= part.size();
  }
}

}  // namespace

Arena::Arena(int ranks, std::span<const Job> jobs, Mode mode)
    : mode_(mode), inputs_(static_cast<std::size_t>(ranks)), sums_(kPeriod, bf16{0}) {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): every run gets the same inputs
  const Job largest = std::ranges::max(jobs, {}, &Job::bytes);
  while (std::cmp_less(benches_.size(), ranks)) benches_.push_back(harness::make_engine(Device::cuda(0), 2));
  load_instruments();
  if (mode == Mode::beside) load_.emplace();
  for (int rank = 0; rank < ranks; ++rank) {
    for (bf16& sum : sums_) {
      inputs_[rank].emplace_back(static_cast<float>(random() % 63) - 31);
      sum = bf16{static_cast<float>(sum) + static_cast<float>(inputs_[rank].back())};
    }
    std::vector<bf16> all;
    append_repeated(all, inputs_[rank], 0, largest.bytes / sizeof(bf16) + kInputs * kStride);
    const std::span bytes = std::as_bytes(std::span{all});
    stamps_.push_back(
        benches_[rank]->allocate(kStampBytes + bytes.size() + kInputs * out_bytes(largest) + kStride).data());
    in_.push_back(stamps_[rank] + kStampBytes), out_.push_back(in_[rank] + bytes.size());
    benches_[rank]->copy(in_[rank], bytes);
  }
}

double Arena::replayed(Contender& contender, const Job& job) {
  const bool reshapes = job.rows > 1 && contender.needs_reshaping();
  const Job own{job.bytes, reshapes ? 1 : job.rows, job.offset};
  const double microseconds = time_in_mode(own, calls_of(contender, own));
  check(own);
  if (!reshapes) return microseconds;
  const Step reshape = [&](int rank, std::size_t) {
    launch_reshape(out_[rank], out_[rank] + out_bytes(job), benches_.size(), job.rows, job.bytes / job.rows,
                   stream(rank));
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
  check(job);
  return {percentile(singles, 50) - stamping, percentile(singles, 99) - stamping, eager.stream, eager.host, empty.host};
}

/// It also spoils the outputs.
Arena::Step Arena::calls_of(Contender& contender, const Job& job) {
  const std::size_t offset = job.offset * sizeof(bf16);
  for (int rank = 0; rank < ranks(); ++rank) {
    cudaMemsetAsync(out_[rank] + offset, 0xff, kInputs * out_bytes(job), stream(rank));
    benches_[rank]->synchronize();
  }
  return [this, &contender, job, offset](int rank, std::size_t number) {
    const std::byte* in = input(rank, number) + offset;
    std::byte* out = output(job, rank, number) + offset;
    job.rows == 0 ? contender.allreduce(rank, in, out, job.bytes, stream(rank))
                  : contender.allgather(rank, in, out, job.rows, job.bytes / job.rows, stream(rank));
  };
}

std::byte* Arena::input(int rank, std::size_t number) const {
  return in_[rank] + number % kInputs * kStride * sizeof(bf16);
}

std::byte* Arena::output(const Job& job, int rank, std::size_t number) const {
  return out_[rank] + number % kInputs * out_bytes(job);
}

/// What a call adds to the kernels that are in its stream anyway.
double Arena::time_in_mode(const Job& job, const Step& call) {
  const auto time_of = [&](const Step& step) { return time(calls_a_run(job), true, step).stream; };
  if (mode_ != Mode::between) return time_of(call);
  const Step dependent = [&](int rank, std::size_t number) {
    launch_dependent(output(job, rank, number), input(rank, number + 1), job.bytes, stream(rank));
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

void Arena::check(const Job& job) {
  const std::size_t count = job.bytes / sizeof(bf16);
  std::vector<bf16> expected;
  for (std::size_t first = job.offset; first < kInputs * kStride; first += kStride) {
    if (job.rows == 0) append_repeated(expected, sums_, first, count);
    for (std::size_t row = 0; row < job.rows; ++row)
      for (const auto& input : inputs_)
        append_repeated(expected, input, first + row * (count / job.rows), count / job.rows);
  }
  std::vector<std::byte> results(expected.size() * sizeof(bf16));
  for (int rank = 0; rank < ranks(); ++rank) {
    benches_[rank]->copy(results.data(), {out_[rank] + job.offset * sizeof(bf16), results.size()});
    if (std::memcmp(results.data(), expected.data(), results.size()) != 0)
      detail::fail("rank {} has a wrong result at {} bytes", rank, job.bytes);
  }
}

}  // namespace tutti::bench
