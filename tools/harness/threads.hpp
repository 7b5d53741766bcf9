// Ranks as threads of one process.
#pragma once

#include <barrier>
#include <exception>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "lib/base/socket.hpp"

namespace tutti::harness {

/// Keeps a loopback port from being given to anyone else, while leaving it free for rank 0 to listen on.
class ReservedPort {
 public:
  std::uint16_t port() const { return detail::Endpoint::local_end(socket_).port(); }
  std::string address() const { return detail::Endpoint::local_end(socket_).text(); }

 private:
  detail::Fd socket_ = detail::bind_to(detail::Endpoint::loopback());
};

/// Returns when every thread that is still running has called it.
using Meet = std::function<void()>;

/// Runs `body(index, meet)` on `count` threads, and returns what each threw: an empty string if nothing.
inline std::vector<std::string> run_threads(int count, const std::function<void(int, const Meet&)>& body) {
  std::vector<std::string> errors(static_cast<std::size_t>(count));
  std::barrier<> barrier{count};
  const Meet meet = [&] { barrier.arrive_and_wait(); };
  std::vector<std::jthread> threads;
  threads.reserve(errors.size());
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      try {
        body(index, meet);
      } catch (const std::exception& error) {
        errors[index] = error.what();
      }
      barrier.arrive_and_drop();
    });
  }
  threads.clear();
  return errors;
}

/// Throws the first of `errors` that is not empty.
inline void throw_any(const std::vector<std::string>& errors) {
  for (const std::string& error : errors)
    if (!error.empty()) throw std::runtime_error(error);
}

}  // namespace tutti::harness
