// The owners of what users' kernels need for the device API. docs/device.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "tutti/views.hpp"

namespace tutti {

class Communicator;

/// The peers that contexts may address: all, or only this rank's local and rail teams.
enum class Reach : std::uint8_t { full, rail };

struct Requirements {
  int contexts = 1;
  // Of each context.
  int signals = 0;
  int counters = 0;
  int barriers = 0;
  Reach reach = Reach::full;
};

namespace detail {

/// Holds a share of a communicator's region, and keeps the communicator open.
template <class View>
class Resource {
 public:
  Resource(View view, std::shared_ptr<const void> allocation) : view_(view), allocation_(std::move(allocation)) {}
  Resource(Resource&& other) noexcept
      : view_(std::exchange(other.view_, {})), allocation_(std::move(other.allocation_)) {}
  Resource& operator=(Resource&& other) noexcept {
    view_ = std::exchange(other.view_, {}), allocation_ = std::move(other.allocation_);
    return *this;
  }
  ~Resource() = default;

  /// To pass to kernels, which must end before this owner does.
  const View& view() const { return view_; }

 private:
  View view_;
  std::shared_ptr<const void> allocation_;
};

}  // namespace detail

/// Contexts with their own signals, counters and barriers, which all start at zero.
using Contexts = detail::Resource<ContextsView>;

/// Memory of one size on every rank, zero at first, that peers address by offset.
class Window : public detail::Resource<WindowView> {
 public:
  /// This rank's copy, as the host addresses it. Empty for a `Memory::device` window, wherever that lies.
  std::span<std::byte> bytes() const { return {host_, host_ ? view().size : 0}; }

 private:
  friend Communicator;
  Window(Resource resource, std::byte* host) : Resource(std::move(resource)), host_(host) {}

  std::byte* host_;
};

}  // namespace tutti
