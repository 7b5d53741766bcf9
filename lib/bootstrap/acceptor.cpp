#include "lib/bootstrap/acceptor.hpp"

#include <cstring>
#include <type_traits>

#include "lib/base/error.hpp"
#include "lib/bootstrap/frame.hpp"

namespace tutti::detail {
namespace {

constexpr std::string_view kByCaller = "tutti caller";
constexpr std::string_view kByAcceptor = "tutti acceptor";
constexpr std::size_t kMostReports = 8;

using JobName = FixedText<256>;

struct Claim {
  Nonce nonce{};
  JobName job;
  std::uint64_t has_token = 0;
};

/// What both proofs cover.
struct Facts {
  Hello hello;
  Nonce challenge{};
  Claim claim;
};

struct Transcript {
  Facts facts;
  Proof proof{};
};
static_assert(std::has_unique_object_representations_v<Transcript> && sizeof(Transcript) == 400);

template <class T>
T read_transcript(const PendingClients::Client& client) {
  T value;
  std::memcpy(&value, client.transcript.data(), sizeof value);
  return value;
}

/// Why the caller is not of this job, or nothing.
std::string objection(const Transcript& transcript, const Identity& own) {
  constexpr std::string_view kAdvice = "expected the same TUTTI_TOKEN on all ranks of a job, and one job on a port";
  const Claim& claim = transcript.facts.claim;
  if (claim.has_token && own.secret.empty()) return fmt::format("it has a token and the job has none; {}", kAdvice);
  if (!claim.has_token && !own.secret.empty()) return fmt::format("it has no token and the job has one; {}", kAdvice);
  if (!own.secret.accepts(transcript.proof, kByCaller, bytes_of(transcript.facts)))
    return fmt::format("it has another token; {}", kAdvice);
  if (own.secret.empty() && !own.job.empty() && !claim.job.view().empty() && claim.job != JobName{own.job})
    return fmt::format(
        "it belongs to {}, not to {}. Give each job its own TUTTI_PORT, or if they are one job, the same TUTTI_TOKEN",
        printable(claim.job.view()), printable(JobName{own.job}.view()));
  return {};
}

void hear_data(const Fd& socket, std::span<std::byte> out, Time deadline) {
  if (hear(socket, out, deadline)) fail("what answers there has not proved that it belongs to this job");
}

}  // namespace

Acceptor::Acceptor(const Endpoint& address, Identity own, Report report, const std::string& device)
    : pending_(address, sizeof(Hello), device), own_(std::move(own)), report_(std::move(report)) {}

Acceptor::AcceptedPeer Acceptor::admit(Time deadline) {
  while (auto client = pending_.next(deadline)) {
    AcceptedPeer peer =
        client->transcript.size() == sizeof(Hello) ? greet(std::move(*client)) : examine(std::move(*client));
    if (peer.socket || Clock::now() >= deadline) return peer;
  }
  return {};
}

Acceptor::AcceptedPeer Acceptor::greet(PendingClients::Client client) {
  const auto hello = read_transcript<Hello>(client);
  if (hello.magic != Hello::kMagic) return {};
  if (const std::string clash = version_clash(own_.hello, hello); !clash.empty()) {
    // Another version can prove nothing. Where no proof is needed, one that would fit is the job's own mistake.
    if (own_.secret.empty() && hello.size == own_.hello.size) return {std::move(client.socket), hello};
    turn_away(client, hello, clash);
    return {};
  }
  const Nonce challenge = fresh_nonce();
  tell(client.socket, Frame::Kind::data, challenge);
  client.transcript.insert(client.transcript.end(), challenge.begin(), challenge.end());
  pending_.keep(std::move(client), sizeof(Claim) + sizeof(Proof));
  return {};
}

Acceptor::AcceptedPeer Acceptor::examine(PendingClients::Client client) {
  const auto transcript = read_transcript<Transcript>(client);
  if (const std::string reason = objection(transcript, own_); !reason.empty()) {
    turn_away(client, transcript.facts.hello, reason);
    return {};
  }
  tell(client.socket, Frame::Kind::data, own_.secret.prove(kByAcceptor, bytes_of(transcript.facts)));
  return {std::move(client.socket), transcript.facts.hello};
}

void Acceptor::turn_away(const PendingClients::Client& client, const Hello& hello, const std::string& reason) {
  last_refusal_ =
      fmt::format("rank {} turned away rank {} from {}: {}", own_.hello.rank, hello.rank, client.from.host(), reason);
  if (++refusals_ <= kMostReports && report_) report_(last_refusal_);
  tell(client.socket, Frame::Kind::failure, text_bytes(last_refusal_));
}

std::string Acceptor::turned_away() const {
  if (refusals_ == 0) return {};
  return fmt::format(". Meanwhile {}{}", last_refusal_,
                     refusals_ > 1 ? fmt::format(" (the last of {} turned away)", refusals_) : "");
}

void send_hello(const Fd& socket, const Hello& hello) {
  send(socket.get(), &hello, sizeof hello, MSG_NOSIGNAL);  // a failure shows when the answer is read
}

void authenticate(const Fd& socket, const Identity& own, Time deadline) {
  Facts facts{own.hello, {}, {fresh_nonce(), JobName{own.job}, !own.secret.empty()}};
  hear_data(socket, facts.challenge, deadline);
  const Transcript transcript{facts, own.secret.prove(kByCaller, bytes_of(facts))};
  write_all(socket, bytes_of(transcript).subspan(offsetof(Facts, claim)), deadline);
  Proof proof{};
  hear_data(socket, proof, deadline);
  if (!own.secret.accepts(proof, kByAcceptor, bytes_of(facts)))
    fail("what answers there does not know this job's token. Choose another port with TUTTI_PORT");
}

}  // namespace tutti::detail
