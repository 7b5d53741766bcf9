// One set-up with one fault, then an all-reduce and a close.
#pragma once

#include <array>
#include <string>

#include "leaks/fault_injection.hpp"
#include "lib/base/text.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {

/// With three, one rank has to hear of a fault through another.
constexpr int kRanks = 3;

struct Fault {
  int nth = 0;
  Resource resource = Resource::none;
  int victim = 0;
  const char* verbs_call = nullptr;  // instead of a resource, and on whichever rank makes it
};

/// It allocates nothing, so as to stay out of the snapshot.
struct Ending {
  bool set_up = false, exact = false;
  detail::FixedText<512> error;
};

struct Trial {
  /// Whether some rank gave up on one that it had never met.
  bool never_met() const;
  /// Whether some rank waited until its timeout.
  bool timed_out() const;
  std::string text() const;

  std::array<Ending, kRanks> ranks;
  bool struck = false;  // whether set-up got as far as the fault
  std::string leaks;
};

Trial run_trial(Transport transport, const Fault& fault);

Options options_for(Transport transport, int rank, int size, const std::string& address);

/// Collective.
bool reduces_exactly(Communicator& comm);

}  // namespace tutti::test
