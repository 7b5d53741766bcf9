#include "lib/topology/probe.hpp"

#include <algorithm>
#include <cmath>
#include <future>
#include <thread>

#include "lib/base/threads.hpp"
#include "lib/transport/control_region.hpp"

namespace tutti::detail {
namespace {

/// Several packets of any MTU, and a size at which both latency and bandwidth count.
constexpr std::uint32_t kProbeBytes = 32 << 10;
/// Far longer than a queue pair takes to run out of retries, if its device keeps to the timeout.
constexpr Seconds kProbeLimit = 10s;
constexpr int kMostSamples = 15;
constexpr Seconds kSampleFor = 50ms;
/// Enough for TCP to leave its slow start behind.
constexpr Seconds kStreamFor = 40ms;

using Cause = FixedText<96>;

std::string error_text_of(const PortPair& pair, Nodes nodes, std::string_view fault) {
  std::string hint;
  if (pair.via >= 0) {
    hint = fmt::format(". They share no cable, and rank {} does not forward between them", pair.via);
  } else if (pair.forwarded) {
    hint = ". Their ranks share no cable, and no one neighbour has both of these ports' cables";
  } else if (!looks_adjacent(nodes, pair)) {
    hint = ". They are on different subnets";
  }
  return fmt::format("{} does not reach {}: {}{}", pair.low.text(nodes), pair.high.text(nodes), fault, hint);
}

}  // namespace

bool await_delivery(Connection& connection, Time start) {
  for (auto check_at = 250ms; connection.progress(), !connection.delivered() && !connection.broken();) {
    const auto waited = Clock::now() - start;
    if (waited > kProbeLimit) return false;
    if (waited > check_at) connection.check_liveness(), check_at += 250ms;
    waited < 5ms ? std::this_thread::yield() : std::this_thread::sleep_for(200us);
  }
  return connection.delivered();
}

/// Runs `step` on each of this rank's attempts, and returns for each port pair what its low and high ends got.
template <class Step>
auto Prober::at_both_ends(const PortPairs& pairs, Step step) {
  using Result = std::invoke_result_t<Step, Attempt&>;
  const auto lists = bootstrap_.run_on_all_lists([&] {
    std::vector<Result> mine;
    mine.reserve(attempts_.size());
    for (Attempt& attempt : attempts_) mine.push_back(step(attempt));
    return mine;
  });
  std::vector<std::pair<Result, Result>> results;
  results.reserve(pairs.size());
  std::array<std::size_t, kMaxRanks> next{};
  const auto next_of = [&](const End& end) { return lists[end.rank].at(next[end.rank]++); };
  for (const PortPair& pair : pairs) results.emplace_back(next_of(pair.low), next_of(pair.high));
  return results;
}

ProbeResults Prober::probe(const PortPairs& pairs) {
  attempts_.clear();
  if (pairs.empty()) return {};
  std::array<int, kMaxRanks> turns{};
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    const PortPair& pair = pairs[index];
    if (pair.touches(rank_)) attempts_.push_back({pair, index, turns[pair.across(rank_).rank]++, nullptr});
  }

  const auto addresses = at_both_ends(pairs, [&](Attempt& attempt) {
    const int port = attempt.pair.at(rank_).port;
    control_.register_with(*nics_[port], port);
    attempt.connection = nics_[port]->open();
    return attempt.connection->address();
  });
  const std::vector keys = bootstrap_.run_on_all([&] {
    std::vector<std::future<void>> connecting;
    connecting.reserve(attempts_.size());
    for (const Attempt& attempt : attempts_) {
      const auto& [low, high] = addresses[attempt.index];
      // On Ethernet, each address that is not there costs a second.
      const auto policy = attempt.pair.low.port_in(nodes_).ethernet ? std::launch::async : std::launch::deferred;
      const QueuePairAddress far = attempt.pair.low.rank == rank_ ? high : low;
      connecting.push_back(starting_thread([&] {
        return std::async(policy, &NicConnection::connect, attempt.connection.get(), config_of(attempt.pair), far);
      }));
    }
    for (auto& each : connecting) each.get();
    return control_.keys();
  });
  for (int node = 0; node < options_.size; ++node) control_.set_keys_of(node, keys[node]);

  for (const Attempt& attempt : attempts_) post_filler(attempt);
  const auto faults = at_both_ends(pairs, [posted = Clock::now()](const Attempt& attempt) {
    if (await_delivery(*attempt.connection, posted)) return Cause{};
    return Cause{attempt.connection->broken() ? attempt.connection->fault() : kNoAnswer};
  });
  ProbeResults results;
  for (const auto& [low, high] : faults) {
    const PortPair& pair = pairs[results.size()];
    const std::string_view fault = low.view().empty() ? high.view() : low.view();
    results.push_back({pair, fault.empty() ? "" : error_text_of(pair, nodes_, fault)});
    results.back().unresolved = low.view().starts_with(kUnresolved) || high.view().starts_with(kUnresolved);
  }
  return results;
}

QpConfig Prober::config_of(const PortPair& pair) const {
  const End& far = pair.across(rank_);
  return {.peer = far.rank,
          .port_index = pair.at(rank_).port,
          .peer_port_index = far.port,
          .gid = pair.at(rank_).gid_in(nodes_),
          .peer_port = far.port_in(nodes_),
          .peer_gid = far.gid_in(nodes_),
          .mtu = pair.mtu,
          .traffic_class = options_.traffic_class,
          .service_level = options_.environment.service_level,
          .forwarded = pair.forwarded,
          .window = pair.forwarded ? options_.forward_window : 0};
}

/// Writes bytes of no meaning into the peer's mailboxes, which nobody is using yet. Attempts keep apart, so that two
/// NICs seldom write the same bytes at once.
void Prober::post_filler(const Attempt& attempt) const {
  const std::uint32_t at = control_share_offset(rank_) + attempt.turn * kProbeBytes % kControlShareBytes;
  attempt.connection->post(
      {&control_, control_.region().outbound().subspan(at, kProbeBytes), at, heartbeat_cell(rank_), 1});
}

void Prober::time(ProbeResults& results) {
  PortPairs pairs;
  for (const ProbeResult& probed : results) pairs.push_back(probed.pair);
  const auto times = at_both_ends(pairs, [&](const Attempt& attempt) {
    return results[attempt.index].worked() ? best_seconds(attempt) : INFINITY;
  });
  for (std::size_t i = 0; i < results.size(); ++i) results[i].seconds = std::min(times[i].first, times[i].second);
}

/// The best, since other ranks are timing their own paths over the same cables.
double Prober::best_seconds(const Attempt& attempt) const {
  Seconds best{INFINITY};
  const Time enough = deadline_after(kSampleFor);
  for (int sample = 0; sample < kMostSamples && (sample < 3 || Clock::now() < enough); ++sample) {
    const Time start = Clock::now();
    post_filler(attempt);
    if (!await_delivery(*attempt.connection)) return INFINITY;
    best = std::min<Seconds>(best, Clock::now() - start);
  }
  return best.count();
}

void Prober::measure_rates(ProbeResults& results) {
  std::uint64_t last = 1;  // a filler's signal
  const auto sample = [&](std::size_t index, Seconds duration) {
    ++last;
    const std::vector rates = bootstrap_.run_on_all([&] {
      const auto attempt = std::ranges::find(attempts_, index, &Attempt::index);
      return attempt == attempts_.end() ? std::nullopt : stream(*attempt, duration, last);
    });
    ProbeResult& probed = results[index];
    const std::optional slower = std::min(rates[probed.pair.low.rank], rates[probed.pair.high.rank]);
    if (!slower) probed.fault = error_text_of(probed.pair, nodes_, kNoAnswer);
    probed.bytes_per_second = slower ? std::max(probed.bytes_per_second, *slower) : 0;
  };
  PortPairs measured;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const PortPair& pair = results[index].pair;
    if (!results[index].worked()) continue;
    sample(index, is_used(pair.low, measured) && is_used(pair.high, measured) ? 0s : kStreamFor);
    if (results[index].bytes_per_second != 0) measured.push_back(pair);
  }
  // A rank that lost its core during one sample must not cost the job a good cable.
  for (int again = 0; again < 2 && !results.empty(); ++again) {
    const double best = std::ranges::max_element(results, {}, &ProbeResult::bytes_per_second)->bytes_per_second;
    for (std::size_t index = 0; index < results.size(); ++index)
      if (const double rate = results[index].bytes_per_second; rate != 0 && rate < best * 0.75)
        sample(index, kStreamFor);
  }
}

/// Both ends send at once, and each ends with a signal, since a socket's far end must read until then.
std::optional<double> Prober::stream(const Attempt& attempt, Seconds duration, std::uint64_t last) const {
  constexpr std::uint64_t kMostInFlight = kControlShareBytes / kProbeBytes;
  Connection& connection = *attempt.connection;
  const Time start = Clock::now();
  const auto await = [&](auto condition) {
    for (; connection.progress(), !condition(); std::this_thread::yield())
      if (connection.broken() || Clock::now() - start > kProbeLimit) return false;
    return true;
  };
  double bytes = 0;
  const auto has_room = [&] { return connection.posted() - connection.finished() < kMostInFlight; };
  for (; Clock::now() - start < duration && await(has_room); bytes += kProbeBytes) post_filler(attempt);
  if (!await([&] { return connection.finished() == connection.posted(); })) return std::nullopt;
  const double rate = bytes / Seconds{Clock::now() - start}.count();

  std::uint64_t& heard = word_at(control_.region().inbound(), heartbeat_cell(attempt.pair.across(rank_).rank));
  connection.post({&control_, {}, 0, heartbeat_cell(rank_), last});
  return await([&] { return acquire(heard) == last && !connection.backed_up(); }) ? std::optional{rate} : std::nullopt;
}

VerifiedConnection Prober::take(const PortPair& pair) {
  const auto match =
      std::ranges::find_if(attempts_, [&](const Attempt& each) { return each.connection && each.pair == pair; });
  return {std::move(match->connection), nics_[pair.at(rank_).port].get(), config_of(pair)};
}

}  // namespace tutti::detail
