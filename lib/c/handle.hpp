#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "lib/base/fork.hpp"
#include "lib/c/interrupt.hpp"
#include "tutti/communicator.hpp"

/// A communicator that any thread may close while others use it. The handle stays valid until it is destroyed.
struct tutti_comm {  // NOLINT(readability-identifier-naming): a C name
 public:
  tutti_comm(tutti::Communicator made, tutti::detail::InterruptCallback callback);

  /// Also while it closes; null afterwards.
  std::shared_ptr<tutti::Communicator> find() const;
  /// Throws Error once it has begun to close.
  std::shared_ptr<tutti::Communicator> get() const;

  /// Has `action` make a call that may wait for other ranks.
  template <class Action>
  void call(Action action) {
    const Busy busy{*this};
    const tutti::detail::InterruptPoll poll{interrupt, this, [&] { busy.comm->abort(); }};
    action(*busy.comm);
  }

  void synchronize();
  /// Throws Error if the communicator had failed, or fails now. It is closed either way.
  void close();

  const int rank, size;
  const std::string device;
  const tutti::detail::InterruptCallback interrupt;

 private:
  struct Busy {
    explicit Busy(tutti_comm& handle);
    ~Busy() { --calls; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;

    std::atomic<int>& calls;
    std::shared_ptr<tutti::Communicator> comm;
  };

  void require_own() const;

  const unsigned generation_ = tutti::detail::fork_generation();
  mutable std::mutex mutex_;
  std::shared_ptr<tutti::Communicator> comm_;
  bool closing_ = false;
  std::atomic<int> calls_ = 0;
};
