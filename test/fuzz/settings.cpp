// Any text as a setting: in the environment, and in each parser of a value.

#include "lib/options/peer_map.hpp"
#include "lib/options/values.hpp"
#include "test/fuzz/fuzz.hpp"
#include "test/support/variables.hpp"

namespace tutti::detail {
namespace {

constexpr std::string_view kNames =
    "TUTTI_RANK TUTTI_SIZE RANK WORLD_SIZE OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_SIZE "
    "SLURM_PROCID SLURM_NTASKS SLURM_NODELIST SLURM_JOB_ID SLURM_STEP_ID PMIX_NAMESPACE TORCHELASTIC_RUN_ID "
    "TUTTI_ADDRESS TUTTI_PORT MASTER_ADDR MASTER_PORT TUTTI_DEVICE TUTTI_TRANSPORT TUTTI_TIMEOUT TUTTI_ON_FAILURE "
    "TUTTI_LOG TUTTI_ALGORITHM TUTTI_BLOCKS TUTTI_ORDER TUTTI_TOKEN TUTTI_HCA TUTTI_SOCKET_IFNAME TUTTI_PROXY_CORES "
    "TUTTI_PEER_HCA_MAP TUTTI_PEER_HCA_MAPS TUTTI_GID_INDEX TUTTI_TRAFFIC_CLASS TUTTI_OPPOSITE_PATHS "
    "TUTTI_FORWARD_WINDOW TUTTI_WAVE_MODE TUTTI_WAVE_THRESHOLD TUTTI_WINDOW_BYTES TUTTI_GRAPH_MIXING TUTTI_PACKING "
    "NCCL_IB_HCA NCCL_IB_TC NCCL_NET NCCL_IB_DISABLE NCCL_SOCKET_FAMILY NCCL_DEBUG NCCL_P2P_LEVEL";

/// Each variable is a byte that picks its name, one for its length, and its value.
void fuzz_environment(Input& input) {
  static const std::vector names = split(kNames, " ");
  test::Variables variables;
  while (!input.empty()) {
    const std::string name{names[input.below(static_cast<int>(names.size()))]};
    variables[name] = Input{input.bytes(input.below(64))}.text();
  }
  const Options options = test::options_from(variables);
  require(!options.environment.variables.contains("TUTTI_TOKEN"), "no message can quote the token");
  require_joinable(options);
  require_valid(options);
  if (options.rank < options.size) PeerMap::of(options);
}

void fuzz_address(Input& input) {
  const Address address = Address::parse(input.text());
  require(!address.host.empty() && address.port != 0, "an address is whole");
}

void fuzz_name_list(Input& input) {
  const NameList list{input.text()};
  require(!list.place("eth0") || list.may_select("eth0"), "a name that is selected may be selected");
  list.stray({"eth0", "lo"});
}

void fuzz_peer_map(Input& input) {
  Options options{.size = 1 + input.below(kMaxRanks)};
  options.rank = input.below(options.size);
  std::string& setting = input.below(2) ? options.peer_hca_map : options.peer_hca_maps;
  // Mostly a map's own words, since other text seldom gets past the first entry.
  static const std::vector words = split("0 1 2 3 4 16 -1 = 1= 2= =0 =0/2 / , ; \n none", " ");
  while (!input.empty()) {
    const auto byte = input.take<std::uint8_t>();
    setting += byte < 240 ? words[byte % words.size()] : Input{input.bytes(byte - 239)}.text();
  }
  for (const PeerMap::Devices& devices : PeerMap::of(options).peers)
    for (const int device : devices) require(device >= 0 && device < kMaxPorts, "a device's index is in range");
}

}  // namespace

void fuzz(Input& input) {
  constexpr std::array kParts{fuzz_environment, fuzz_address, fuzz_name_list, fuzz_peer_map};
  kParts[input.below(kParts.size())](input);
}

}  // namespace tutti::detail
