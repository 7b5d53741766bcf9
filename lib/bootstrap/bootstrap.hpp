#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/bootstrap/rendezvous.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// How ranks talk during set-up, over the rendezvous or the caller's all-gather. Nothing uses it afterwards.
class Bootstrap {
 public:
  /// Returns when all ranks are present, each once, with one size, one wire version and one token.
  Bootstrap(const Options& options, const Log& log);

  /// For ranks that know each other already.
  Bootstrap(const Options& options, decltype(Options::allgather) allgather)
      : rank_(options.rank),
        size_(options.size),
        secret_(options.token),
        timeout_(options.timeout),
        log_(options.rank, options.log, options.logger),
        callers_allgather_(std::move(allgather)) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  const Secret& secret() const { return secret_; }
  Seconds timeout() const { return timeout_; }
  const Log& log() const { return log_; }
  /// This rank's address towards the others, if the rendezvous has shown one.
  std::optional<Endpoint> local_address() const;

  /// Runs `step` on every rank and returns each rank's result, if it has one. If it throws on any rank, all ranks
  /// throw the cause of the lowest such rank.
  template <class Step>
  auto run_on_all(Step step) {
    using Result = std::invoke_result_t<Step>;
    if constexpr (std::is_void_v<Result>) {
      run_on_all([&] { return step(), 0; });
    } else {
      struct Outcome {
        FixedText<1024> error;
        Result result;
      } mine{};
      try {
        mine.result = step();
      } catch (const std::exception& error) {
        mine.error = FixedText<1024>{fmt::format("rank {}: {}", rank_, error.what())};
      }
      // Now, since after the last gather no other rank could hear of a failure.
      std::vector<Result> results;
      results.reserve(static_cast<std::size_t>(size_));
      for (const Outcome& outcome : gather(mine)) {
        if (!outcome.error.view().empty()) fail("{}", outcome.error.view());
        results.push_back(outcome.result);
      }
      return results;
    }
  }

  /// The same for a step that returns a vector, whose length may differ between ranks.
  template <class Step>
  auto run_on_all_lists(Step step) {
    std::invoke_result_t<Step> mine;
    static_assert(std::is_trivially_copyable_v<typename decltype(mine)::value_type>);
    const std::vector lengths = run_on_all([&] { return mine = step(), mine.size(); });
    require_bounded(lengths, sizeof mine.front());
    mine.resize(std::max<std::size_t>(std::ranges::max(lengths), 1));
    decltype(mine) all(mine.size() * lengths.size(), mine.front());
    std::ranges::copy(mine, all.begin());
    gather_bytes(std::as_bytes(std::span{mine}), std::as_writable_bytes(std::span{all}));
    std::vector<decltype(mine)> lists;
    for (const std::size_t length : lengths) {
      const std::span list = std::span{all}.subspan(lists.size() * mine.size(), length);
      lists.emplace_back(list.begin(), list.end());
    }
    return lists;
  }

 private:
  template <class T>
  std::vector<T> gather(const T& mine) {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> all(static_cast<std::size_t>(size_), mine);
    gather_bytes(bytes_of(mine), std::as_writable_bytes(std::span{all}));
    return all;
  }
  void gather_bytes(std::span<const std::byte> in, std::span<std::byte> out);
  static void require_bounded(std::span<const std::size_t> lengths, std::size_t item_bytes);
  void require_one_token();

  int rank_, size_;
  Secret secret_;
  Seconds timeout_;
  Log log_;
  decltype(Options::allgather) callers_allgather_;
  std::optional<Rendezvous> rendezvous_;
};

}  // namespace tutti::detail
