// The devices that this process sees.
#pragma once

#include <map>
#include <memory>

#include "engine.hpp"
#include "fabric.hpp"
#include "softnic.hpp"

namespace nic {

constexpr std::uint32_t kMaxQueueDepth = 1 << 15;
constexpr int kMaxCompletions = 1 << 22;

struct GidEntry {
  Address address;
  ibv_gid_type type;
};

struct Adapter : ibv_device {
  Adapter(const softnic::Device& device, std::size_t position);

  bool is_ethernet() const { return spec.link_layer == softnic::LinkLayer::ethernet; }
  std::uint16_t lid() const { return static_cast<std::uint16_t>(index + 1); }

  softnic::Device spec;
  std::size_t index;
  std::map<std::uint32_t, GidEntry> gids;
  int contexts = 0;
  std::unique_ptr<Engine> engine;  // while there are contexts
  Odometer sent;
};

/// They change only in softnic::install(), when no engine runs.
std::vector<std::unique_ptr<Adapter>>& adapters();

inline Adapter& adapter_of(const ibv_context* context) { return *static_cast<Adapter*>(context->device); }

Address address_of_lid(std::uint16_t lid);
bool is_ipv4(const Address& address);

/// The device on `from`'s segment that has an address, or null.
const Adapter* neighbour(const Adapter& from, const Address& address);

void add_context(Adapter& adapter);
void remove_context(Adapter& adapter);

}  // namespace nic
