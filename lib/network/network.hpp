#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/network/proxy.hpp"

namespace tutti::detail {

/// The same on all nodes of a network, and on no other.
using NetworkId = std::uint64_t;

/// One node's NICs, connections and proxy thread, which all of its communicators share. Any thread may use it.
///
/// It ends once nobody uses it and it holds nothing for other nodes. Until then its thread runs on in the background.
class Network : public std::enable_shared_from_this<Network> {
 public:
  /// Keeps a network from ending. If it is the last, and the network can end at once, destroying it waits for that.
  using Use = std::shared_ptr<Network>;

  /// `options` are those of the communicator that has made the connections.
  static Use start(NetworkId id, Connections connections, const Options& options);
  /// This process's networks that are in use.
  static std::vector<Use> all_in_use();
  /// For a process that is exiting, and has closed its communicators. Each network first goes on for up to `limit`
  /// while other nodes need it.
  static void end_all(std::optional<Seconds> limit);

  /// Whether this thread may hold some network's lock, which only a signal's handler needs to ask.
  static bool is_locked_by_this_thread() { return Locking::depth != 0; }

  Network(NetworkId id, Connections connections, const Options& options);
  ~Network();
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  NetworkId id() const { return id_; }
  NodeId node() const { return {options_.rank}; }
  const Options& options() const { return options_; }
  const Topology& topology() const { return topology_; }
  /// Another, or none if it is ending.
  Use use();

  /// Runs `work(proxy)` with the lock held. Only for a holder of a `Use`.
  template <class Work>
  auto locked(Work work) {
    const Locking locking;
    const std::unique_lock lock = take_lock();
    return work(*proxy_);
  }
  /// Polls in the thread's place until `done(proxy, now)`, which runs with the lock held. `between` runs without it.
  void await(const std::function<bool(Proxy&, Time)>& done, const std::function<void()>& between = {});
  /// The same for a kernel on the host, once and only if the lock is free. `owes_puts` then says whether some put of
  /// the communicator's has yet to leave. True if anything moved.
  bool try_poll_for(Attachment& attachment, bool& owes_puts) noexcept;

 private:
  struct Locking {
    Locking() { ++depth; }
    ~Locking() { --depth; }
    Locking(const Locking&) = delete;
    Locking& operator=(const Locking&) = delete;

    static inline thread_local int depth = 0;
  };

  std::unique_lock<std::mutex> take_lock();
  void run();
  bool can_end() const;
  void end_use() noexcept;
  void end(std::optional<Seconds> limit);

  const NetworkId id_;
  const Options options_;
  const Topology topology_;
  std::mutex mutex_;
  std::atomic<int> waiting_for_lock_ = 0;
  std::condition_variable changed_;
  int uses_ = 0;
  std::unique_ptr<Proxy> proxy_;  // none once it has ended
};

}  // namespace tutti::detail
