// Options from the environment: first what the launcher says of this rank's place, then the settings.

#include "lib/options/environment.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include "lib/options/settings.hpp"
#include "tutti/detail/protocol/limits.hpp"

namespace tutti {
namespace detail {
namespace {

/// One past torchrun's default, whose own store holds that port.
constexpr int kDefaultPort = 29501;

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
      options.size = size->parse(parse_integer<1, kMaxRanks>);
      options.rank = rank->parse(parse_integer<0, std::numeric_limits<int>::max()>);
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
    port = own->parse(parse_integer<1, kLastPort>);
  } else if (const auto torch = Variable::find({"MASTER_PORT"})) {
    port = torch->parse(parse_integer<1, kLastPort - 1>) + 1;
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

Options read_options(Options options, Overrides overrides) {
  if (!overrides.place) read_place(options);
  if (!overrides.address) options.address = read_address(options.size);
  if (overrides.device) options.environment.decided.emplace("device");
  read_settings(options, overrides.drop_in);
  return options;
}

}  // namespace detail

Options Options::from_env() { return detail::read_options({}, {}); }

}  // namespace tutti
