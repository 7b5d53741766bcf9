// NCCL's settings, from a variable, a file or a config to the path that the data takes. With shared memory turned off,
// two threads stand for two machines.

#include <sys/utsname.h>

#include <filesystem>
#include <fstream>

#include "nccl/world.hpp"
#include "softnic/softnic.hpp"
#include "support/variables.hpp"

namespace tutti::test {
namespace {

using Hardware = std::vector<softnic::Device>;

struct Job {
  Variables variables{};
  ncclConfig_t config{kHeadOf<ncclConfig_t>};
  Hardware hardware = softnic::roce_rails(1, 1);
  bool splits = false;  // if so, the config is the split's
  bool shares_id = true;
};

struct Report {
  std::string error, log;
  std::vector<softnic::QueuePairInfo> queue_pairs;
};

Report run_job(Job job) {
  environment();
  softnic::install(job.hardware);
  job.variables.insert({{"TUTTI_DEVICE", "host"},
                        {"TUTTI_TIMEOUT", "30"},
                        {"TUTTI_ON_FAILURE", "report"},
                        {"NCCL_SHM_DISABLE", "1"},
                        {"NCCL_SOCKET_IFNAME", "lo"}});
  const CapturedLog log;
  Report report;
  report.error = common_error(with_only(job.variables, [&] {
    const ncclUniqueId shared = fresh_id();
    return try_ranks(2, [&](Rank& rank) {
      ncclComm_t world = nullptr;
      require(ncclCommInitRankConfig(&world, 2, job.shares_id ? shared : fresh_id(), rank.index(),
                                     job.splits ? nullptr : &job.config));
      const detail::Owner<ncclComm, ncclCommDestroy> closes_world{world};
      ncclComm_t child = nullptr;
      if (rank.meet(); job.splits) require(ncclCommSplit(world, 0, 0, &child, &job.config));
      int sum = rank.index() + 1;
      require(ncclAllReduce(&sum, &sum, 1, ncclInt32, ncclSum, child ? child : world, nullptr));
      expect(sum == 3, "the sum is right");
      if (rank.index() == 0) report.queue_pairs = softnic::queue_pairs();
      rank.meet();
      require(ncclCommDestroy(child));
    });
  }));
  report.log = log.text();
  return report;
}

std::string route_of(const Job& job) {
  const Report report = run_job(job);
  if (!report.error.empty()) return report.error;
  if (report.log.find("using TCP") != std::string::npos) return "no RDMA";
  // A split's parent has class 0, unless they share it.
  constexpr auto kClass = &softnic::QueuePairInfo::traffic_class;
  REQUIRE(!report.queue_pairs.empty());
  return fmt::format("RDMA, class {}", std::ranges::max(report.queue_pairs, {}, kClass).traffic_class);
}

ncclConfig_t config_with(const char* network, int traffic_class = INT_MIN) {
  return {.head = kHeadOf<ncclConfig_t>, .netName = network, .trafficClass = traffic_class};
}

TEST_CASE("RDMA is turned off by either variable, with a line that says so") {
  const auto [name, value] =
      GENERATE(table<std::string, std::string>({{"NCCL_IB_DISABLE", "1"}, {"NCCL_NET", "socket"}}));
  const Report report = run_job({{{name, value}, {"NCCL_IB_HCA", "node0"}}});
  CHECK_THAT(report.error, Catch::Equals(""));
  CHECK(report.queue_pairs.empty());
  CHECK_THAT(report.log, says(fmt::format("tutti[0]: warning: using TCP to rank 1, as no RDMA path leads there: rank 0 "
                                          "has RDMA turned off: {} is \"{}\"",
                                          name, value)));
  CHECK(route_of({{{name, value}, {"TUTTI_HCA", "node0"}}}) == "RDMA, class 0");
  CHECK(route_of({{{name, value}, {"TUTTI_TRANSPORT", "verbs"}}}) == "RDMA, class 0");
}

TEST_CASE("without RDMA a job says why it takes TCP, or fails if RDMA is demanded") {
  Job job;
  std::string reason;
  SECTION("no device") { job.hardware.clear(), reason = "the system lists none"; }
  SECTION("no cable") { job.hardware[0].active = false, reason = "node0_hca0 is down"; }
  SECTION("none selected") { job.variables["NCCL_IB_HCA"] = "^node", reason = "selects none of node0_hca0"; }
  const Report report = run_job(job);
  CHECK_THAT(report.error, Catch::Equals(""));
  CHECK_THAT(report.log, says("warning: using TCP to rank 1") && says(reason));
  job.variables["NCCL_NET"] = "IB";
  CHECK_THAT(route_of(job), says("NCCL_NET is \"IB\", but this rank has no usable RDMA device") && says(reason));
}

TEST_CASE("a demand for RDMA fails where the devices reach nobody") {
  Job job{{{"NCCL_NET", "IB"}}};
  CHECK(route_of(job) == "RDMA, class 0");
  job.hardware[0].wire_mtu = 256;
  CHECK_THAT(route_of(job), says("NCCL_NET is \"IB\", but no RDMA path leads to rank 1"));
}

TEST_CASE("a config chooses the network and the traffic class, unless a variable does") {
  const bool splits = GENERATE(false, true);
  CAPTURE(splits);
  CHECK(route_of({.config = config_with("Socket"), .splits = splits}) == "no RDMA");
  CHECK(route_of({.config = config_with("IB", 106), .splits = splits}) == "RDMA, class 106");
  CHECK(route_of({.variables = {{"NCCL_NET", "IB"}, {"NCCL_IB_TC", "8"}},
                  .config = config_with("Socket", 106),
                  .splits = splits}) == "RDMA, class 8");
  CHECK_THAT(route_of({.config = config_with("IB"), .hardware = {}, .splits = splits}),
             says("the config's netName is \"IB\", but"));
  CHECK_THAT(route_of({.config = config_with("OFI"), .splits = splits}),
             says("netName is \"OFI\"; tutti loads no network plugin"));
}

TEST_CASE("NCCL_COMM_BLOCKING comes before the config") {
  Job job{{{"NCCL_COMM_BLOCKING", "1"}}};
  job.config.blocking = 0;
  CHECK(route_of(job) == "RDMA, class 0");
}

TEST_CASE("with NCCL_COMM_ID each rank may make its own id") {
  const harness::ReservedPort port;
  CHECK(route_of({.variables = {{"NCCL_COMM_ID", port.address()}}, .shares_id = false}) == "RDMA, class 0");
  CHECK_THAT(error_of([] { run_job({{{"NCCL_COMM_ID", "spark"}}}); }),
             says("NCCL_COMM_ID is \"spark\"; expected host:port"));
}

TEST_CASE("NCCL_SOCKET_FAMILY chooses among an interface's addresses") {
  Job job{{{"NCCL_NET", "Socket"}, {"NCCL_DEBUG", "INFO"}, {"NCCL_SOCKET_FAMILY", "AF_INET"}}};
  CHECK_THAT(run_job(job).log, says("TCP from 127.0.0.1"));
  job.variables["NCCL_SOCKET_FAMILY"] = "AF_INET6";
  if (std::ranges::any_of(detail::list_interfaces(), [](const auto& each) { return each.address.host() == "::1"; })) {
    CHECK_THAT(run_job(job).log, says("TCP from ::1"));
  } else {
    CHECK_THAT(error_of([&] { run_job(job); }), says("with the IPv6 address that NCCL_SOCKET_FAMILY asks for"));
  }
}

TEST_CASE("NCCL_DEBUG=INFO names the devices, in NCCL_DEBUG_FILE if that is set") {
  CHECK_THAT(run_job({}).log, !says("node0_hca0"));
  CHECK_THAT(run_job({{{"NCCL_DEBUG", "INFO"}}}).log, says("node0_hca0"));

  utsname system{};
  uname(&system);
  const std::string_view host = system.nodename;
  const std::string folder = std::filesystem::temp_directory_path();
  const std::string path = fmt::format("{}/tutti-{}.{}.%.log", folder, host.substr(0, host.find('.')), getpid());
  std::ofstream{path} << "an earlier run\n";
  Job job{{{"NCCL_DEBUG", "info"}, {"NCCL_DEBUG_FILE", folder + "/tutti-%h.%p.%%.log"}}};
  CHECK_THAT(run_job(job).log, !says("node0_hca0"));
  job.hardware.clear();
  CHECK_THAT(run_job(job).log, says("warning: using TCP"));
  std::string written;
  std::getline(std::ifstream{path}, written, '\0');
  std::filesystem::remove(path);
  CHECK_THAT(written, says("node0_hca0") && says("warning: using TCP") && !says("an earlier run"));

  job.variables["NCCL_DEBUG_FILE"] = path + "/log";
  CHECK_THAT(run_job(job).log, says("cannot open it, so the log goes to standard error") && says("TCP from"));
}

}  // namespace
}  // namespace tutti::test
