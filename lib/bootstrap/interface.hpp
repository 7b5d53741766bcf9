#pragma once

#include "lib/base/socket.hpp"
#include "tutti/options.hpp"

namespace tutti::detail {

/// Where other machines may reach this one, the likeliest first: the interfaces that `options` names, or else that of
/// the default route and all that are plausible. With none of those it gives `last_resort`, or throws Error.
std::vector<Interface> choose_interfaces(const Options& options, const std::optional<Endpoint>& last_resort = {});

/// False for Wi-Fi, a VPN or another tunnel. A tunnel shares its rate and its faults with the interface that carries
/// it.
bool is_wired(const Interface& interface);

/// The loopback address of a family that `options` allows.
Endpoint choose_loopback(const Options& options);

}  // namespace tutti::detail
