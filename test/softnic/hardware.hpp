// The devices that this process sees.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "engine.hpp"
#include "fabric.hpp"
#include "softnic.hpp"

namespace nic {

constexpr int kMaxCompletions = 1 << 22;

struct GidEntry {
  Address address;
  ibv_gid_type type;
};

/// Only the device's engine writes it.
struct alignas(64) Odometer {
  std::atomic<std::uint64_t> writes = 0, bytes = 0;
};

/// What this process has in a device's hairpin queue, and how often that was too much.
struct alignas(64) Hairpin {
  std::atomic<std::uint64_t> bytes = 0, drops = 0;
};

/// A port's rate as verbs encodes it.
struct Rate {
  std::uint8_t width, speed;
};

struct Adapter : ibv_device {
  Adapter(const softnic::Device& device, std::size_t position);

  bool is_ethernet() const { return spec.link_layer == softnic::LinkLayer::ethernet; }
  std::uint16_t lid() const { return static_cast<std::uint16_t>(index + 1); }

  /// A device's name starts with its node's.
  std::string_view node() const { return std::string_view{spec.name}.substr(0, spec.name.find('_')); }

  softnic::Device spec;
  std::size_t index;
  std::map<std::uint32_t, GidEntry> gids;
  Rate rate;
  int removals = 0;  // from the bus
  int contexts = 0, queue_pairs = 0, resolutions = 0;
  std::atomic<softnic::Cut> cut = softnic::Cut::clean;  // also while the cable is in
  std::shared_ptr<Engine> engine;                       // its PCIe link's, while it has contexts
  Odometer sent;
  Hairpin hairpin;
};

/// They change only in softnic::install(), when no engine runs.
std::vector<std::unique_ptr<Adapter>>& adapters();

/// Null if there is none of that name.
Adapter* find_adapter(const std::string& name);

inline Adapter& adapter_of(const ibv_context* context) { return *static_cast<Adapter*>(context->device); }

struct Context : ibv_context {
  int removals;  // of its device, when it was opened
};

/// EIO, which is also left in errno, if the context's device has left the bus since it was opened. Else 0.
int removal_error(const ibv_context* context);

Address address_of_lid(std::uint16_t lid);
bool is_ipv4(const Address& address);

void add_context(Adapter& adapter);
void remove_context(Adapter& adapter);

}  // namespace nic
