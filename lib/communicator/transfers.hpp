#pragma once

#include <span>

#include "lib/communicator/group.hpp"

namespace tutti::detail {

/// What NCCL allows, and a Communicator's own calls refuse.
struct Leeway {
  bool overlap = false;  // of a group's buffers, as in a gather in place
  bool types = false;    // the two ends of a message may name different ones, so both go by its bytes
};
inline constexpr Leeway kAsNccl{.overlap = true, .types = true};

void send_recv(Group& group, std::span<const Transfer> transfers, Stream stream, Leeway leeway = {});

/// For messages that share their queues with the caller's. An empty one of a rare type leads each, so that a message of
/// the caller's that is still on its way fails the communicator rather than pass for it.
void send_recv_fenced(Group& group, std::span<const Transfer> transfers, Stream stream);

/// Makes a collective of checked messages. They alone would wait for ever for a rank that has refused the call, or has
/// another call or root in mind. So an empty collective of the nearest kind goes first, and fails instead.
void compose(Group& group, const Signature& nearest, std::span<const Transfer> transfers, Stream stream);

/// If the communicator has failed, sets every bit of the group's receive buffers, in the stream's order.
void poison_receives(Group& group, std::span<const Transfer> transfers, Stream stream);

/// Makes a call of several steps, whose outputs are the receive buffers of `outputs`. After a failure a step throws,
/// and the later ones never get to poison them.
template <class Steps>
void in_steps(Group& group, std::span<const Transfer> outputs, Stream stream, Steps steps) {
  try {
    steps();
  } catch (const Error&) {
    poison_receives(group, outputs, stream);
    throw;
  }
}

}  // namespace tutti::detail
