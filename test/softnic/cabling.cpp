#include "cabling.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "engine.hpp"
#include "ledger.hpp"

using nic::sentence;

namespace softnic {
namespace {

std::vector<Gid> usual_gids(const std::string& link_local, const std::string& ipv4) {
  return {{0, GidType::roce_v1, link_local},
          {1, GidType::roce_v2, link_local},
          {2, GidType::roce_v1, ipv4},
          {3, GidType::roce_v2, ipv4}};
}

std::string spark_name(int node, int link, int cage) {
  return sentence("node", node, link ? "_roceP2p1s0f" : "_rocep1s0f", cage);
}

}  // namespace

std::vector<Device> infiniband_switch(int nodes, int devices_each) {
  std::vector<Device> devices;
  for (int node = 0; node < nodes; ++node)
    for (int hca = 0; hca < devices_each; ++hca) devices.push_back({sentence("node", node, "_hca", hca)});
  return devices;
}

std::vector<Device> roce_rails(int nodes, int rails) {
  std::vector<Device> devices = infiniband_switch(nodes, rails);
  for (int at = 0; Device& device : devices) {
    const int host = at / rails + 1;
    device.segment = at++ % rails;
    device.link_layer = LinkLayer::ethernet;
    device.gids =
        usual_gids(sentence("fe80::", device.segment + 1, ':', host), sentence("10.", device.segment, ".0.", host));
  }
  return devices;
}

std::vector<Device> spark_ring(int nodes, Forwarding forwarding) {
  std::vector<Device> devices;
  for (int node = 0; node < nodes; ++node) {
    for (const int link : {0, 1}) {
      for (const int cage : {0, 1}) {
        const int cable = (node + nodes - cage) % nodes;
        devices.push_back({.name = spark_name(node, link, cage),
                           .link_layer = LinkLayer::ethernet,
                           .segment = cable,
                           .gids = usual_gids(sentence("fe80::", cable + 1, ':', link, ':', cage, ':', node + 1),
                                              sentence("10.", cable, '.', link, '.', node + 1)),
                           .pcie_link = 2 * node + link,
                           .forwarding = forwarding,
                           .forwards_to = spark_name(node, link, 1 - cage)});
      }
    }
  }
  return devices;
}

std::vector<Device> spark_chain(int nodes, Forwarding forwarding) {
  std::vector<Device> devices = spark_ring(nodes, forwarding);
  for (Device& device : devices) device.active = device.segment != nodes - 1;
  return devices;
}

}  // namespace softnic

namespace nic {
namespace {

// The first word is the default.
std::string_view choice(const char* name, std::initializer_list<std::string_view> words) {
  const char* text = std::getenv(name);
  if (!text || !*text) return *words.begin();
  std::string known;
  for (const std::string_view& word : words) {
    if (word == text) return word;
    const char* separator = &word + 1 == words.end() ? " or " : ", ";
    known += sentence(known.empty() ? "" : separator, word);
  }
  std::fputs(sentence("softnic: ", name, '=', text, " is not ", known, '\n').c_str(), stderr);
  std::abort();
}

softnic::Forwarding forwarding_from_environment() {
  const std::string_view word = choice("SOFTNIC_FORWARDING", {"off", "nic", "kernel"});
  if (word == "nic") return softnic::Forwarding::nic;
  return word == "kernel" ? softnic::Forwarding::kernel : softnic::Forwarding::off;
}

std::vector<softnic::Device> cabling_from_environment() {
  const std::string_view cabling = choice("SOFTNIC_CABLING", {"switch", "ring", "chain"});
  const softnic::Forwarding forwarding = forwarding_from_environment();
  const auto nodes = static_cast<int>(setting("SOFTNIC_NODES", 4));
  if (cabling == "ring") return softnic::spark_ring(nodes, forwarding);
  if (cabling == "chain") return softnic::spark_chain(nodes, forwarding);
  return softnic::infiniband_switch(nodes, static_cast<int>(setting("SOFTNIC_HCAS", 2)));
}

softnic::Defect defect_from_environment() {
  const std::initializer_list<std::string_view> words{"none", "torn-words", "late-data", "early-acks", "flipped-bits"};
  return static_cast<softnic::Defect>(std::ranges::find(words, choice("SOFTNIC_DEFECT", words)) - words.begin());
}

// A process on that node sees only its devices, under the names that real ones have.
void show_from(std::string_view node, softnic::Device& device) {
  const std::string prefix = sentence("node", node, '_');
  device.listed = device.name.starts_with(prefix);
  if (!device.listed) return;
  device.alias = device.name.substr(prefix.size());
  if (device.alias.starts_with("hca")) device.alias.replace(0, 3, "mlx5_");
}

}  // namespace

std::vector<softnic::Device> devices_from_environment() {
  std::vector<softnic::Device> devices = cabling_from_environment();
  const char* node = std::getenv("SOFTNIC_NODE");
  for (softnic::Device& device : devices) {
    device.pins = choice("SOFTNIC_PINNING", {"on", "off"}) == "on";
    device.inlines = choice("SOFTNIC_INLINE", {"on", "off"}) == "on";
    device.only_v1 = choice("SOFTNIC_ROCE", {"v2", "v1"}) == "v1";
    device.defect = defect_from_environment();
    if (node && *node) show_from(node, device);
  }
  return devices;
}

}  // namespace nic
