#include "lib/transport/socket_nic.hpp"

#include <arpa/inet.h>

#include <cstring>
#include <optional>
#include <random>

#include "lib/base/dial.hpp"
#include "lib/base/error.hpp"
#include "lib/transport/tcp.hpp"

namespace tutti::detail {
namespace {

/// TCP repeats a lost first packet after one second.
constexpr Seconds kCallLimit = 2s;
/// As long as a queue pair's retries take.
constexpr Seconds kSilenceLimit = 2s;
/// Within a call, a put in the other direction has carried the ack by then.
constexpr auto kAckDelay = 100us;

class SocketNic final : public Nic {
 public:
  SocketNic(const Port& port, Identity own, const MemoryTable& memories)
      : port_(port), own_(std::move(own)), memories_(memories) {}

  const Port& port() const override { return port_; }
  std::unique_ptr<Registration> register_memory(std::span<std::byte>, Access) override {
    return std::make_unique<Registration>();
  }
  std::unique_ptr<NicConnection> open() override;

  /// Both ends are bound to their interfaces, since Linux would else take a packet for any address on any cable.
  std::string device() const { return std::string{port_.name.view()}; }
  const MemoryTable& memories() const { return memories_; }
  /// A listener opens only to those who have been told its address.
  Identity identity_at(const QueuePairAddress& listener) const {
    Nonce nonce{};
    std::memcpy(nonce.data(), &listener, sizeof listener);
    return {own_.hello, own_.secret.with(nonce)};
  }

 private:
  Port port_;
  Identity own_;
  const MemoryTable& memories_;
};

Endpoint endpoint_of(const Gid& gid, std::uint32_t port) {
  return Endpoint::resolve(gid.text(), static_cast<std::uint16_t>(port)).front();
}

/// A put finishes when the peer's proxy has landed it. What its kernel has acknowledged could still land after a later
/// put on another cable, or be lost with the socket.
class SocketConnection final : public NicConnection {
 public:
  explicit SocketConnection(const SocketNic& nic) : NicConnection(nic.device()), nic_(nic) {
    attempt([&] {
      acceptor_ = std::make_unique<Acceptor>(endpoint_of(nic.port().gids[0], 0), nic.identity_at(key_),
                                             Acceptor::Report{}, nic.device());
      port_ = acceptor_->address().port();
    });
  }

  QueuePairAddress address() const override { return {port_, key_.first_packet}; }

  void connect(const QpConfig& config, const QueuePairAddress& address) override {
    rename(fmt::format("TCP from {} to {}", nic_.port().text(config.gid), config.peer_port.text(config.peer_gid)));
    attempt([&] {
      const Identity own = nic_.identity_at({0, address.first_packet});
      Fd socket = own.hello.rank < config.peer ? admit() : call(endpoint_of(config.peer_gid, address.number), own);
      stream_ = std::make_unique<TcpConnection>(name(), std::move(socket), nic_.memories());
    });
    acceptor_.reset();
  }

  bool progress() override {
    if (!stream_ || broken()) return false;
    const bool moved = stream_->progress();
    if (stream_->acks() > posted()) return break_off("it sent an ack for more puts than there were"), false;
    while (finished() < stream_->acks()) finish_put();
    if (stream_->broken()) break_off(stream_->fault() == kHasEnded ? "its other end has closed" : stream_->fault());
    if (!stream_->owes_ack()) return ack_due_.reset(), moved;
    const Time now = Clock::now();
    if (!ack_due_) ack_due_ = now + kAckDelay;
    if (now >= *ack_due_) stream_->send_ack();
    return moved;
  }

  bool backed_up() const override { return stream_ && !broken() && stream_->backed_up(); }
  bool delivered() override { return stream_ && !broken() && stream_->delivered(); }

  void check_liveness() override {
    if (stream_ && (stream_->check_liveness(), stream_->silence() >= kSilenceLimit)) break_off(kNoAnswer);
  }

 protected:
  void start(const Put& put) override { stream_->post(put); }

 private:
  /// An interface that has gone, or a peer that is not there, fails only this connection.
  void attempt(const std::function<void()>& step) {
    try {
      if (!broken()) step();
    } catch (const OutOfResources&) {
      throw;
    } catch (const Error& error) {
      break_off(error.what());
    }
  }

  Fd admit() {
    Fd socket = acceptor_->admit(deadline_after(kCallLimit)).socket;
    if (!socket) fail("no call arrived");
    return socket;
  }

  Fd call(const Endpoint& listener, const Identity& own) const {
    const Time deadline = deadline_after(kCallLimit);
    Fd socket = dial(std::array{Way{listener, endpoint_of(nic_.port().gids[0], 0), nic_.device()}}, deadline);
    send_hello(socket, own.hello), authenticate(socket, own, deadline);
    return socket;
  }

  const SocketNic& nic_;
  QueuePairAddress key_{0, std::random_device{}()};
  std::uint32_t port_ = 0;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<TcpConnection> stream_;
  std::optional<Time> ack_due_;
};

std::unique_ptr<NicConnection> SocketNic::open() { return std::make_unique<SocketConnection>(*this); }

}  // namespace

Port port_of(const Interface& interface) {
  const bool is_ipv4 = interface.address.family() == AF_INET;
  Gid gid{.prefix = interface.prefix + (is_ipv4 ? 96 : 0), .is_own = true};
  inet_pton(AF_INET6, ((is_ipv4 ? "::ffff:" : "") + interface.address.host()).c_str(), gid.bytes.data());
  Port port{.name = FixedText<64>{interface.name}, .up = true, .ethernet = true, .is_tcp = true};
  port.gids.push_back(gid);
  return port;
}

std::unique_ptr<Nic> make_socket_nic(const Port& port, Identity own, const MemoryTable& memories) {
  return std::make_unique<SocketNic>(port, std::move(own), memories);
}

}  // namespace tutti::detail
