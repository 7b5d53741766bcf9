#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <thread>

#include "sdma/packets.hpp"

namespace softsdma {

/// All count bytes, and never wrap.
struct Registers {
  std::uint64_t doorbell, write_pointer, read_pointer;
};

struct Behaviour {
  /// The longest that it sleeps after a doorbell.
  std::chrono::microseconds lag{};
  /// "stuck", "no-atomics", "short-atomics", "short-copies" or "late-data".
  std::string defect;
};

/// A thread that serves one queue. It ends the process if anything is malformed.
class Engine {
 public:
  Engine(std::span<const std::uint32_t> ring, Registers& registers, Behaviour behaviour);

 private:
  void serve(const std::stop_token& stop);
  void hear_doorbell();
  void run_next();
  void carry_out(const Packet& packet) const;

  std::span<const std::uint32_t> ring_;
  Registers& registers_;
  Behaviour behaviour_;
  std::uint64_t read_ = 0;             // in dwords
  std::deque<std::uint32_t> waiting_;  // from there, as they were when their doorbell rang
  std::optional<Packet> held_back_;
  std::jthread thread_;
};

}  // namespace softsdma
