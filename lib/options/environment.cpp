// The only code that reads the environment.

#include "lib/options/environment.hpp"

#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <span>

#include "lib/names.hpp"
#include "lib/options/values.hpp"
#include "lib/system/error.hpp"
#include "lib/system/number.hpp"
#include "lib/system/text.hpp"

namespace tutti {
namespace detail {
namespace {

using Names = std::initializer_list<const char*>;

/// One past torchrun's default, whose own store holds that port.
constexpr int kDefaultPort = 29501;

/// A variable that is set and not empty.
struct Variable {
  /// The first such among `names`.
  static std::optional<Variable> find(Names names) {
    for (const char* name : names) {
      const char* raw = std::getenv(name);
      std::string_view value = trimmed(raw ? raw : "");
      value = trimmed(value.substr(0, value.find_last_not_of(",;") + 1));
      if (!value.empty()) return Variable{name, value};
    }
    return std::nullopt;
  }

  template <class Parse>
  auto parse(Parse parser) const {
    try {
      return parser(value);
    } catch (const Error& error) {
      fail("{} is {:?}; {}", name, value, error.what());
    }
  }

  const char* name;
  std::string_view value;
};

template <class T, class Parse>
void read(T& member, Names names, Parse parser) {
  if (const auto variable = Variable::find(names)) member = variable->parse(parser);
}

auto integer(int least, int most) {
  return [=](std::string_view text) {
    const auto value = parse_number<int>(text);
    if (!value || *value < least || *value > most) fail("expected a whole number from {} to {}", least, most);
    return *value;
  };
}

template <class Enum>
Enum word(std::string_view text) {
  const auto value = parse_name<Enum>(text);
  if (!value) fail("expected {}", one_of<Enum>());
  return *value;
}

std::chrono::duration<double> seconds(std::string_view text) {
  const double value = parse_number<double>(trimmed(text.substr(0, text.size() - text.ends_with('s')))).value_or(-1);
  if (value >= 0) return std::chrono::duration<double>{value};
  fail("expected seconds, such as 600 or 0.5, or 0 for no limit");
}

/// NCCL also takes hexadecimal, in which traffic classes are often written, and -1 for its default.
auto byte_or(int unset) {
  return [=](std::string_view text) {
    const bool hex = equal_words(text.substr(0, 2), "0x");
    const int value = (hex ? parse_number<int>(text.substr(2), 16) : parse_number<int>(text)).value_or(-2);
    if (value < -1 || value > 255) fail("expected a whole number from 0 to 255");
    return value == -1 ? unset : value;
  };
}

int path_count(std::string_view text) {
  const int value = parse_number<int>(text).value_or(-1);
  if (value != 0 && value != 2 && value != 4) fail("expected 2 or 4");
  return value;
}

auto bytes(std::size_t least) {
  return [=](std::string_view text) -> std::size_t {
    constexpr std::pair<std::string_view, int> kUnits[] = {{"", 0},     {"B", 0},   {"K", 10},  {"KB", 10},
                                                           {"KiB", 10}, {"M", 20},  {"MB", 20}, {"MiB", 20},
                                                           {"G", 30},   {"GB", 30}, {"GiB", 30}};
    const std::size_t digits = std::min(text.find_first_not_of("+0123456789"), text.size());
    const auto count = parse_number<std::uint64_t>(text.substr(0, digits));
    for (const auto& [unit, shift] : kUnits)
      if (count && *count <= kMaxCallBytes >> shift && equal_words(trimmed(text.substr(digits)), unit) &&
          (*count == 0 || *count << shift >= least))
        return *count << shift;
    fail("expected bytes, such as 131072 or 128K{}, or 0 for none", least ? fmt::format(", at least {}", least) : "");
  };
}

/// Reads the settings that describe a node's own hardware. They differ between ranks, and so do their faults: those are
/// left for the constructor, so that the other ranks hear of them rather than wait.
void read_fabric(Options& options) {
  Environment& environment = options.environment;
  const auto text = [&](std::string& member, Names names) {
    if (const auto variable = Variable::find(names)) member = environment.variables[variable->name] = variable->value;
    return !member.empty();
  };
  text(options.hca, {"TUTTI_HCA", "B12X_ROCE_HCA", "NCCL_IB_HCA"});
  text(options.socket_ifname, {"TUTTI_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"});
  text(options.proxy_cores, {"TUTTI_PROXY_CORES"});
  if (!text(options.peer_hca_map, {"TUTTI_PEER_HCA_MAP"}) && !text(options.peer_hca_maps, {"TUTTI_PEER_HCA_MAPS"}) &&
      !text(options.peer_hca_map, {"B12X_ROCE_PEER_HCA_MAP"}))
    text(options.peer_hca_maps, {"B12X_ROCE_PEER_HCA_MAPS"});
  if (Variable::find({kSpinLimit})) environment.variables[kSpinLimit] = "set";

  const auto value = [&](auto& member, Names names, auto parser) {
    if (const auto variable = Variable::find(names)) require_replaced(variable->name, variable->value);
    read(member, names, parser);
  };
  try {
    value(options.gid_index, {"TUTTI_GID_INDEX", "B12X_ROCE_GID_INDEX", "NCCL_IB_GID_INDEX"}, byte_or(-1));
    value(options.traffic_class, {"TUTTI_TRAFFIC_CLASS", "B12X_ROCE_TRAFFIC_CLASS", "NCCL_IB_TC"}, byte_or(0));
    value(options.opposite_paths, {"TUTTI_OPPOSITE_PATHS", "B12X_ROCE_OPPOSITE_PATHS"}, path_count);
    value(options.forward_window, {"TUTTI_FORWARD_WINDOW"}, bytes(kLeastWindow));
    value(options.wave_mode, {"TUTTI_WAVE_MODE", "B12X_ROCE_WAVE_MODE"}, word<WaveMode>);
    value(options.wave_threshold, {"TUTTI_WAVE_THRESHOLD", "B12X_ROCE_TWO_WAVE_THRESHOLD_BYTES"}, bytes(0));
  } catch (const Error& error) {
    environment.fault = error.what();
  }
}

std::string no_job() { return {}; }

std::string torchrun_job() {
  const auto id = Variable::find({"TORCHELASTIC_RUN_ID"});
  return id && id->value != "none" ? fmt::format("torchrun job {}", id->value) : "";  // "none" is its default
}

std::string open_mpi_job() {
  const auto name = Variable::find({"PMIX_NAMESPACE"});
  return name ? fmt::format("Open MPI job {}", name->value) : "";
}

std::string slurm_job() {
  const auto job = Variable::find({"SLURM_JOB_ID"});
  const auto step = Variable::find({"SLURM_STEP_ID"});
  // The parts of a heterogeneous job have ids of their own.
  if (!job || !step || Variable::find({"SLURM_HET_SIZE"})) return {};
  return fmt::format("Slurm job {}.{}", job->value, step->value);
}

/// The rank, size and job come from one launcher, so that an outer one's variables never mix with an inner one's.
void read_place(Options& options) {
  struct Launcher {
    const char *rank, *size;
    std::string (*job)();
  };
  constexpr Launcher kLaunchers[] = {{"TUTTI_RANK", "TUTTI_SIZE", no_job},
                                     {"RANK", "WORLD_SIZE", torchrun_job},
                                     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", open_mpi_job},
                                     {"PMI_RANK", "PMI_SIZE", no_job},
                                     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", slurm_job},
                                     {"SLURM_PROCID", "SLURM_NTASKS", slurm_job}};
  // Outside srun, a batch script is one process, though it has the last pair.
  const auto kind = Variable::find({"ENVIRONMENT"});
  const std::size_t known = std::size(kLaunchers) - (kind && kind->value == "BATCH" ? 1 : 0);
  for (const auto& [rank_name, size_name, job] : std::span{kLaunchers}.first(known)) {
    const auto rank = Variable::find({rank_name});
    const auto size = Variable::find({size_name});
    if (rank && size) {
      options.size = size->parse(integer(1, kMaxRanks));
      options.rank = rank->parse(integer(0, std::numeric_limits<int>::max()));
      options.environment.job = job();
      return;
    }
  }
  // Running alone would silently skip every reduction.
  for (const auto& [rank_name, size_name, job] : std::span{kLaunchers}.first(2))
    if (const auto half = Variable::find({rank_name, size_name}))
      fail("{} is {:?}, but {} is not set; expected both or neither", half->name, half->value,
           half->name == rank_name ? size_name : rank_name);
}

std::string read_address(int size) {
  if (const auto whole = Variable::find({"TUTTI_ADDRESS"})) return whole->parse(Address::parse).text();

  constexpr int kLastPort = std::numeric_limits<std::uint16_t>::max();
  int port = kDefaultPort;
  if (const auto own = Variable::find({"TUTTI_PORT"})) {
    port = own->parse(integer(1, kLastPort));
  } else if (const auto torch = Variable::find({"MASTER_PORT"})) {
    port = torch->parse(integer(1, kLastPort - 1)) + 1;
  }

  const auto at = [&](std::string_view host) {
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    if (std::ranges::count(host, ':') == 1) fail("expected a host alone; the port goes in MASTER_PORT or TUTTI_PORT");
    return Address{std::string{host}, static_cast<std::uint16_t>(port)}.text();
  };
  if (const auto master = Variable::find({"MASTER_ADDR"})) return master->parse(at);
  if (const auto local = Variable::find({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"});
      local && parse_number<int>(local->value) == size)
    return at("127.0.0.1");
  if (const auto nodes = Variable::find({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"}))
    return at(first_slurm_host(nodes->value));
  return {};
}

}  // namespace

Options read_options(Options options, Chosen chosen) {
  if (!chosen.place) read_place(options);
  if (!chosen.address) options.address = read_address(options.size);
  if (!chosen.device) read(options.device, {"TUTTI_DEVICE"}, parse_device);
  read(options.transport, {"TUTTI_TRANSPORT"}, word<Transport>);
  read(options.timeout, {"TUTTI_TIMEOUT"}, seconds);
  read(options.on_failure, {"TUTTI_ON_FAILURE"}, word<OnFailure>);
  read(options.log, {"TUTTI_LOG"}, word<LogLevel>);
  read(options.algorithm, {"TUTTI_ALGORITHM"}, word<Algorithm>);
  read(options.blocks, {"TUTTI_BLOCKS"}, integer(0, kContexts));
  read(options.order, {"TUTTI_ORDER"}, word<Order>);
  read(options.window_bytes, {"TUTTI_WINDOW_BYTES"}, bytes(0));
  read(options.memory, {"TUTTI_MEMORY"}, word<Memory>);
  read(options.copy_threshold, {"TUTTI_COPY_THRESHOLD"}, bytes(0));
  // Not as a Variable, whose value messages may quote.
  if (const char* token = std::getenv("TUTTI_TOKEN")) options.token = trimmed(token);
  read_fabric(options);
  return options;
}

}  // namespace detail

Options Options::from_env() { return detail::read_options({}, {}); }

}  // namespace tutti
