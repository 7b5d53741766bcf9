// What tutti does with each variable of NCCL's manual: it honours it, refuses it, or can ignore it without harm.

#include <sys/socket.h>

#include <algorithm>
#include <cmath>

#include "lib/base/text.hpp"
#include "lib/options/settings.hpp"
#include "lib/options/transports.hpp"

namespace tutti::detail {
namespace {

bool is_among(const Variable& variable, std::string_view words) {
  return std::ranges::any_of(split(words, " "),
                             [&](std::string_view word) { return equal_words(word, variable.value); });
}

/// For variables whose unknown words NCCL passes over too.
void warn_of_word(Options& options, const Variable& variable, std::string_view expected) {
  options.environment.warnings.push_back(fmt::format("{}, which is ignored; expected {}", variable.text(), expected));
}

void set_nccl_traffic_class(Options& options, const Variable& variable) {
  const int value = parse_byte(variable.value);
  if (value >= 0) options.traffic_class = value;
  if (value < 0) options.environment.decided.erase("traffic_class");  // a communicator's config may still give one
}

void set_socket_family(Options& options, const Variable& variable) {
  const bool is_v6 = equal_words(variable.value, "AF_INET6");
  if (!is_v6 && !equal_words(variable.value, "AF_INET")) fail("expected AF_INET or AF_INET6");
  options.environment.socket_family = is_v6 ? AF_INET6 : AF_INET;
}

void set_roce_version(Options& options, const Variable& variable) {
  options.environment.roce_version = parse_integer<1, 2>(variable.value);
}

void set_service_level(Options& options, const Variable& variable) {
  options.environment.service_level = std::max(parse_integer<-1, 15>(variable.value), 0);
}

void set_network(Options& options, const Variable& variable) {
  choose_network(options, variable.value, variable.text());
}

void set_rdma_disabled(Options& options, const Variable& variable) {
  if (parse_switch(variable.value)) options.environment.rdma_disabled = variable.text();
}

void set_shm_disabled(Options& options, const Variable& variable) {
  options.environment.shm_disabled = parse_switch(variable.value);
}

void set_ignores_affinity(Options& options, const Variable& variable) {
  options.environment.ignores_affinity = parse_switch(variable.value);
}

// People turn peer-to-peer access off where it hangs or corrupts, so GPUs must not map each other's memory.

void forbid_peer_access(Options& options) {
  if (!options.environment.decided.contains("memory")) options.memory = Memory::host;
}

void set_p2p_disabled(Options& options, const Variable& variable) {
  if (parse_switch(variable.value)) forbid_peer_access(options);
}

void set_p2p_level(Options& options, const Variable& variable) {
  if (is_among(variable, "LOC 0")) return forbid_peer_access(options);
  if (!is_among(variable, "NVL NVB C2C PIX PXB P2C PXN PHB SYS") && !parse_number<int>(variable.value))
    warn_of_word(options, variable, "LOC, NVL, PIX, PXB, PHB or SYS");
}

/// It never lowers the level: tutti's warnings are rare, and each asks for action.
void set_debug_level(Options& options, const Variable& variable) {
  if (is_among(variable, "INFO ABORT TRACE")) {
    options.log = LogLevel::info;
  } else if (!is_among(variable, "NONE VERSION ERROR WARN ATTN")) {
    warn_of_word(options, variable, "VERSION, WARN, INFO or TRACE");
  }
}

/// NCCL gives a connection up after its retries, each of 4.096 us times 2 to the power of the timeout.
template <int Environment::* Member, int Most>
void set_ib_patience(Options& options, const Variable& variable) {
  const int value = parse_byte(variable.value);
  if (value < 0 || options.environment.decided.contains("reconnect_timeout")) return;
  Environment& nccl = options.environment;
  nccl.*Member = std::min(value, Most);
  const bool is_endless = nccl.ib_timeout == 0 || nccl.ib_timeout > 31;
  options.reconnect_timeout = std::chrono::duration<double>{
      is_endless ? 0 : std::ldexp(4.096e-6, nccl.ib_timeout) * std::max(nccl.ib_retries, 1)};
}

void refuse_env_plugin(Options& /*options*/, const Variable& variable) {
  if (!equal_words(variable.value, "none"))
    fail("tutti loads no plugin, and would miss its settings; put them in the environment or in NCCL_CONF_FILE");
}

void refuse_multi_node_nvlink(Options& /*options*/, const Variable& variable) {
  if (variable.value == "1") fail("tutti does not use NVLink between machines; expected 0, or 2 for where possible");
}

void refuse_partition(Options& /*options*/, const Variable& variable) {
  if (parse_switch(variable.value)) fail("tutti uses only the first partition key of a port; expected 0");
}

constexpr auto kAlways = Setting::Reporter::constructor;
constexpr auto kDropIn = Setting::Reporter::drop_in;

constexpr Setting kNcclSettings[] = {
    // Honoured.
    {"NCCL_IB_HCA", "hca", set_text<&Options::hca>, kAlways},
    {"NCCL_IB_GID_INDEX", "gid_index", set_parsed<&Options::gid_index, parse_byte>, kAlways},
    {"NCCL_IB_TC", "traffic_class", set_nccl_traffic_class, kAlways},
    {"NCCL_IB_SL", {}, set_service_level, kAlways},
    {"NCCL_IB_ROCE_VERSION_NUM", {}, set_roce_version, kAlways},
    {"NCCL_SOCKET_IFNAME", "socket_ifname", set_text<&Options::socket_ifname>, kAlways},
    {"NCCL_IB_TIMEOUT", {}, set_ib_patience<&Environment::ib_timeout, 32>, kDropIn},
    {"NCCL_IB_RETRY_CNT", {}, set_ib_patience<&Environment::ib_retries, 7>, kDropIn},
    {"NCCL_SOCKET_FAMILY", {}, set_socket_family, kDropIn},
    {"NCCL_NET", "network", set_network, kDropIn},
    {"NCCL_IB_DISABLE", {}, set_rdma_disabled, kDropIn},
    {"NCCL_SHM_DISABLE", {}, set_shm_disabled, kDropIn},
    {"NCCL_P2P_DISABLE", {}, set_p2p_disabled, kDropIn},
    {"NCCL_P2P_LEVEL", {}, set_p2p_level, kDropIn},
    {"NCCL_IGNORE_CPU_AFFINITY", {}, set_ignores_affinity, kDropIn},
    {"NCCL_DEBUG", "log", set_debug_level, kDropIn},
    {"NCCL_GRAPH_MIXING_SUPPORT", "graph_mixing", set_parsed<&Options::graph_mixing, parse_switch>, kDropIn},

    // Refused, if the value asks for what tutti cannot do.
    {"NCCL_ENV_PLUGIN", {}, refuse_env_plugin, kDropIn},
    {"NCCL_MNNVL_ENABLE", {}, refuse_multi_node_nvlink, kDropIn},
    {"NCCL_IB_PKEY", {}, refuse_partition, kDropIn},

    // clang-format off
    // Honoured where they are used: the first by Variables, and the others by the drop-in.
    {"NCCL_CONF_FILE"}, {"NCCL_COMM_ID"}, {"NCCL_COMM_BLOCKING"}, {"NCCL_DEBUG_FILE"},

    // Harmless: tutti proves each path by trying it, and has its own handshake and retries.
    {"NCCL_CROSS_NIC"}, {"NCCL_IB_ADDR_FAMILY"}, {"NCCL_IB_ADDR_RANGE"}, {"NCCL_IB_MERGE_NICS"},
    {"NCCL_IB_RETURN_ASYNC_EVENTS"}, {"NCCL_IGNORE_NET_MISMATCH"}, {"NCCL_IPC_USE_ABSTRACT_SOCKET"},
    {"NCCL_NETDEVS_POLICY"}, {"NCCL_NET_MERGE_POLICY"}, {"NCCL_OOB_NET_ENABLE"}, {"NCCL_OOB_NET_IFNAME"},
    {"NCCL_RUNTIME_CONNECT"}, {"NCCL_SOCKET_MAGIC"}, {"NCCL_SOCKET_POLL_TIMEOUT_MSEC"}, {"NCCL_SOCKET_RETRY_CNT"},
    {"NCCL_SOCKET_RETRY_SLEEP_MSEC"}, {"NCCL_TOPO_FILE"}, {"NCCL_UID_STAGGER_RATE"}, {"NCCL_UID_STAGGER_THRESHOLD"},

    // Harmless: tutti always checks arguments, lets ranks share a GPU, and runs communicators side by side.
    {"NCCL_CHECKS_DISABLE"}, {"NCCL_CHECK_MODE"}, {"NCCL_CHECK_POINTERS"}, {"NCCL_GRAPH_STREAM_ORDERING"},
    {"NCCL_LAUNCH_ORDER_IMPLICIT"}, {"NCCL_LAUNCH_RACE_FATAL"}, {"NCCL_MULTI_RANK_GPU_ENABLE"},

    // Harmless: NCCL's own diagnostics.
    {"NCCL_DEBUG_SUBSYS"}, {"NCCL_DEBUG_TIMESTAMP_FORMAT"}, {"NCCL_DEBUG_TIMESTAMP_LEVELS"}, {"NCCL_PROFILER_PLUGIN"},
    {"NCCL_RAS_ADDR"}, {"NCCL_RAS_ENABLE"}, {"NCCL_RAS_TIMEOUT_FACTOR"}, {"NCCL_SET_THREAD_NAME"},
    {"NCCL_TOPO_DUMP_FILE"},

    // Harmless: they tune transports and offloads that tutti does not have.
    {"NCCL_ALLOC_P2P_NET_LL_BUFFERS"}, {"NCCL_COLLNET_ENABLE"}, {"NCCL_COLLNET_NODE_THRESHOLD"}, {"NCCL_DMABUF_ENABLE"},
    {"NCCL_IB_ADAPTIVE_ROUTING"}, {"NCCL_IB_AR_THRESHOLD"}, {"NCCL_IB_CUDA_SUPPORT"}, {"NCCL_IB_ECE_ENABLE"},
    {"NCCL_IB_FIFO_TC"}, {"NCCL_IB_GDR_LEVEL"}, {"NCCL_IB_OOO_RQ"}, {"NCCL_IB_PCI_RELAXED_ORDERING"},
    {"NCCL_IB_QPS_PER_CONNECTION"}, {"NCCL_IB_SPLIT_DATA_ON_QPS"}, {"NCCL_IGNORE_COLLNET_MISMATCH"},
    {"NCCL_MNNVL_CLIQUE_ID"}, {"NCCL_MNNVL_UUID"}, {"NCCL_NET_GDR_C2C"}, {"NCCL_NET_GDR_LEVEL"}, {"NCCL_NET_GDR_READ"},
    {"NCCL_NET_PLUGIN"}, {"NCCL_NET_SHARED_BUFFERS"}, {"NCCL_NET_SHARED_COMMS"}, {"NCCL_NSOCKS_PERTHREAD"},
    {"NCCL_NVB_DISABLE"}, {"NCCL_NVLS_ENABLE"}, {"NCCL_P2P_NET_CHUNKSIZE"}, {"NCCL_P2P_PXN_LEVEL"}, {"NCCL_PXN_C2C"},
    {"NCCL_PXN_DISABLE"}, {"NCCL_SOCKET_NTHREADS"}, {"NCCL_SYM_GIN_KERNELS_ENABLE"}, {"NCCL_TUNER_PLUGIN"},

    // Harmless: they tune NCCL's kernels, algorithms and buffers.
    {"NCCL_ALGO"}, {"NCCL_BUFFSIZE"}, {"NCCL_CGA_CLUSTER_SIZE"}, {"NCCL_CTA_POLICY"}, {"NCCL_CUMEM_ENABLE"},
    {"NCCL_CUMEM_HOST_ENABLE"}, {"NCCL_GRAPH_REGISTER"}, {"NCCL_LAUNCH_MODE"}, {"NCCL_LEGACY_CUDA_REGISTER"},
    {"NCCL_LL_THRESHOLD"}, {"NCCL_LOCAL_REGISTER"}, {"NCCL_MAX_CTAS"}, {"NCCL_MAX_NCHANNELS"}, {"NCCL_MAX_NRINGS"},
    {"NCCL_MEM_SYNC_DOMAIN"}, {"NCCL_MIN_CTAS"}, {"NCCL_MIN_NCHANNELS"}, {"NCCL_MIN_NRINGS"}, {"NCCL_NTHREADS"},
    {"NCCL_P2P_DIRECT_DISABLE"}, {"NCCL_P2P_LL_THRESHOLD"}, {"NCCL_PROTO"}, {"NCCL_SET_STACK_SIZE"},
    {"NCCL_SINGLE_RING_THRESHOLD"}, {"NCCL_TREE_THRESHOLD"}, {"NCCL_WIN_ENABLE"},
    // clang-format on
};

}  // namespace

std::span<const Setting> nccl_settings() { return kNcclSettings; }

}  // namespace tutti::detail
