#pragma once

#include <cstdint>

#include "lib/network/post_office.hpp"
#include "lib/network/tunnel.hpp"

namespace tutti::detail {

/// A connection between two ranks of a split that only ranks outside it join: a tunnel whose letters go by post.
class Conduit final : public Connection {
 public:
  /// The ranks are those of the office's communicator.
  Conduit(const Region& region, PostOffice& office, std::uint64_t tenant, int rank, int peer)
      : Connection("relayed by the proxies of the communicator that this one was split from"),
        tunnel_(region, rank, peer),
        office_(office),
        box_(tenant, peer) {
    office.open(box_);
  }
  ~Conduit() override { office_.close(box_); }

  bool progress() override {
    const PostOffice::Letters letters = office_.collect(box_);
    for (const Letter& letter : letters) tunnel_.take(letter);
    while (!broken() && finished() != tunnel_.finished()) finish_put();
    send_due();
    return !letters.empty();
  }
  bool backed_up() const override { return tunnel_.backed_up(); }
  bool delivered() override { return tunnel_.delivered(); }
  void check_liveness() override {
    if (const std::string error_text = office_.error_text(box_.second); !error_text.empty()) break_off(error_text);
  }

 protected:
  void start(const Put& put) override { tunnel_.post(put), send_due(); }

 private:
  void send_due() {
    for (std::optional<Letter> letter; !broken() && (letter = tunnel_.next(Clock::now()));) {
      letter->head.tenant = box_.first;
      office_.send(std::move(*letter));
    }
  }

  Tunnel tunnel_;
  PostOffice& office_;
  PostOffice::Box box_;
};

}  // namespace tutti::detail
