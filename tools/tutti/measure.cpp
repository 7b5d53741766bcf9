#include "tools/tutti/measure.hpp"

#include <algorithm>
#include <array>

#include "lib/base/names.hpp"
#include "tools/harness/calls.hpp"
#include "tools/harness/mock_engine.hpp"
#include "tutti/communicator.hpp"
#include "tutti/detail/platform/pack.hpp"

namespace tutti::cli {
namespace {

using Work = harness::MockEngine::Work;

class Bench {
 public:
  Bench(const Options& options, const Sweep& sweep, const harness::Meet& meet)
      : sweep_(sweep),
        meet_(meet),
        comm_(options),
        engine_(harness::make_engine(options.device, std::max(sweep.calls, sweep.replays) + 1)),
        any_order_(options.order == Order::any),
        capacity_(detail::round_up<std::size_t>(sweep.sizes.back(), 256)),
        memory_(engine_->allocate(2 * capacity_ + 256).data()) {}

  Row measure(std::size_t bytes, DType dtype, Op op) {
    const harness::Buffers of_one{{sweep_.collective, dtype, op, 1, 1}, comm_.rank(), comm_.size()};
    const std::size_t count = bytes / std::max(of_one.in, of_one.out);
    const detail::Signature signature{sweep_.collective, dtype, op, 1, count};
    const harness::Buffers buffers{signature, comm_.rank(), comm_.size()};
    Row row{std::max(buffers.in, buffers.out), count, dtype, op, {}, {}, 0, 0};

    for (const bool in_place : {false, true}) {
      Row::Placement& placement = in_place ? row.in_place : row.out_of_place;
      const std::span in{memory_ + (in_place ? buffers.in_at : capacity_), buffers.in};
      const std::span out{memory_ + (in_place ? buffers.out_at : 0), buffers.out};
      const Work call = [&] { harness::invoke(comm_, signature, in.data(), out.data(), engine_->stream()); };
      placement.wrong = static_cast<std::size_t>(agree(static_cast<double>(check(signature, in, out, call)), Op::sum));
      const Work batch = prepare([&] {
        for (std::size_t i = 0; i < sweep_.calls; ++i) call();
      });
      placement.mean = agree(mean(call, batch), Op::max);
      if (in_place) continue;
      const std::vector times = samples(call, batch);
      row.median = agree(times[times.size() / 2], Op::max);
      row.p99 = agree(times[(times.size() * 99 + 99) / 100 - 1], Op::max);
    }
    return row;
  }

 private:
  /// Runs `work` to its end. Ranks that are threads enter and leave together: see MockEngine.
  void run(const Work& work) {
    meet_();
    work();
    engine_->synchronize();
    comm_.check();
    meet_();
  }

  Work prepare(const Work& calls) { return sweep_.replays != 0 ? engine_->capture(calls) : calls; }
  std::size_t repeats() const { return std::max<std::size_t>(sweep_.replays, 1); }

  std::size_t check(const detail::Signature& signature, std::span<std::byte> in, std::span<std::byte> out,
                    const Work& call) {
    const harness::Payload payload{signature.dtype, comm_.size(), ++seed_, false, any_order_};
    std::vector<std::byte> got(out.size(), std::byte{0xa5});
    std::vector<std::byte> bytes(in.size());
    payload.write_input(comm_.rank(), bytes);
    engine_->copy(out.data(), got);
    engine_->copy(in.data(), bytes);
    run(prepare(call));
    engine_->copy(got.data(), out);
    bytes.resize(out.size());
    harness::write_result(payload, signature, comm_.rank(), bytes);
    return harness::count_wrong(got, bytes, detail::size_of(signature.dtype));
  }

  double mean(const Work& call, const Work& batch) {
    run([&] {
      for (std::size_t i = 0; i < sweep_.warm_up; ++i) call();
      engine_->mark(0);
      for (std::size_t i = 0; i < repeats(); ++i) batch();
      engine_->mark(1);
    });
    return engine_->between(0, 1) / static_cast<double>(sweep_.calls * repeats());
  }

  /// Sorted times of each eager call, or of a call in each replay: a mark inside a graph would cost more than a call.
  /// It is a pass of its own, because marks between eager calls take time too.
  std::vector<double> samples(const Work& call, const Work& batch) {
    const bool eager = sweep_.replays == 0;
    std::vector<double> times(eager ? sweep_.calls : sweep_.replays);
    run([&] {
      for (std::size_t i = 0; i <= times.size(); ++i) (eager ? call : batch)(), engine_->mark(i);
    });
    for (std::size_t i = 0; i < times.size(); ++i)
      times[i] = engine_->between(i, i + 1) / static_cast<double>(eager ? 1 : sweep_.calls);
    std::ranges::sort(times);
    return times;
  }

  double agree(double value, Op op) {
    std::byte* const scratch = memory_ + 2 * capacity_;
    engine_->copy(scratch, detail::bytes_of(value));
    run([&] { comm_.allreduce(scratch, scratch, 1, DType::f64, op, engine_->stream()); });
    engine_->copy(detail::writable_bytes_of(value).data(), {scratch, sizeof value});
    return value;
  }

  const Sweep& sweep_;
  const harness::Meet& meet_;
  Communicator comm_;
  std::unique_ptr<harness::MockEngine> engine_;
  bool any_order_;
  std::size_t capacity_;
  std::byte* memory_;
  std::uint64_t seed_ = 0;
};

}  // namespace

void measure(const Options& options, const Sweep& sweep, const harness::Meet& meet,
             const std::function<void(const Row&)>& report) {
  Bench bench{options, sweep, meet};
  for (const DType dtype : sweep.dtypes)
    for (const Op op : sweep.ops)
      for (const std::size_t bytes : sweep.sizes) report(bench.measure(bytes, dtype, op));
}

}  // namespace tutti::cli
