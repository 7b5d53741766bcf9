#include "lib/transport/pcie.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

namespace tutti::detail {
namespace {

// NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the widths rule out an overflow

PciePlace::Address parse_address(const std::string& text) {
  PciePlace::Address at{.unknown = false};
  const int fields = std::sscanf(text.c_str(), "%8x:%2x:%2x.%1x", &at.domain, &at.bus, &at.slot, &at.function);
  return fields == 4 ? at : PciePlace::Address{};
}

/// udev names a device after its address, in decimal, and leaves out a domain or function of 0.
PciePlace::Address address_in_name(const std::string& name) {
  for (const char* rest = name.c_str(); *rest; ++rest) {
    PciePlace::Address at{.unknown = false};
    if (std::sscanf(rest, "P%5up%3us%2uf%1u", &at.domain, &at.bus, &at.slot, &at.function) >= 3) return at;
    at = {.unknown = false};
    if (std::sscanf(rest, "p%3us%2uf%1u", &at.bus, &at.slot, &at.function) >= 2) return at;
  }
  return {};
}

// NOLINTEND(bugprone-unchecked-string-to-number-conversion)

PciePlace::Speed read_speed(const std::filesystem::path& device, const std::string& which) {
  PciePlace::Speed speed;
  std::ifstream{device / (which + "_link_width")} >> speed.lanes;
  std::ifstream{device / (which + "_link_speed")} >> speed.rate;
  return speed;
}

}  // namespace

std::string PciePlace::Speed::text() const { return fmt::format("{:g} GT/s x{}", rate, lanes); }

bool PciePlace::shares_link(const PciePlace& other) const {
  Address sibling = other.address;
  sibling.function = address.function;
  return !address.unknown && sibling == address;
}

std::string PciePlace::link_name() const {
  return address.unknown ? "unknown" : fmt::format("{:04x}:{:02x}:{:02x}", address.domain, address.bus, address.slot);
}

PciePlace find_pcie_place(const std::string& name, std::string_view folder) {
  std::error_code absent;
  const auto device = std::filesystem::canonical(fmt::format("{}/device", folder), absent);
  const PciePlace::Address address = parse_address(device.filename());
  if (address.unknown) return {address_in_name(name)};
  return {address, read_speed(device, "current"), read_speed(device, "max")};
}

}  // namespace tutti::detail
