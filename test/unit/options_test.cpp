#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "lib/options/environment.hpp"
#include "lib/options/settings.hpp"
#include "lib/options/transports.hpp"
#include "support/fixture.hpp"
#include "support/variables.hpp"

namespace tutti::test {
namespace {

std::string place(const Variables& variables) {
  const Options options = options_from(variables);
  return fmt::format("{} of {} at {}", options.rank, options.size, options.address);
}

TEST_CASE("each launcher's variables give the rank, size and address") {
  CHECK(place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}, {"ENVIRONMENT", "BATCH"}}) == "0 of 1 at ");
  CHECK(place({{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"ENVIRONMENT", "BATCH"}}) == "1 of 2 at ");
  CHECK(place({}) == "0 of 1 at ");
  CHECK(place({{"RANK", "2"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "700"}}) == "2 of 4 at a:701");
  CHECK(place({{"MASTER_ADDR", "::1"}, {"MASTER_PORT", "700"}, {"TUTTI_PORT", "9"}}) == "0 of 1 at [::1]:9");
  CHECK(place({{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}) ==
        "1 of 2 at 127.0.0.1:29501");
  CHECK(place({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}, {"MPI_LOCALNRANKS", "1"}}) == "1 of 2 at ");
  CHECK(place({{"SLURM_PROCID", "3"}, {"SLURM_NTASKS", "5"}, {"SLURM_STEP_NODELIST", "r[2,4]spark[03-05,09],x"}}) ==
        "3 of 5 at r2spark03:29501");
  CHECK(place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "2"}, {"RANK", "5"}, {"WORLD_SIZE", "8"}}) == "5 of 8 at ");
  CHECK(place({{"TUTTI_RANK", "0"},
               {"TUTTI_SIZE", "3"},
               {"RANK", "5"},
               {"WORLD_SIZE", "8"},
               {"TUTTI_ADDRESS", "b:1"},
               {"MASTER_ADDR", "a"}}) == "0 of 3 at b:1");
}

TEST_CASE("values as people type them read as clean ones") {
  const std::string form = GENERATE("{}", " {} ", "\"{}\"", "'{}'\r", "{}\r\n", "{},", "\"{};\"", "\xef\xbb\xbf{}");
  CAPTURE(form);
  Variables variables{{"RANK", "01"},
                      {"WORLD_SIZE", "+2"},
                      {"MASTER_ADDR", "spark"},
                      {"TUTTI_DEVICE", "CUDA:1"},
                      {"TUTTI_TRANSPORT", "Verbs"},
                      {"TUTTI_HCA", "=a, b:1"},
                      {"TUTTI_TIMEOUT", "1.5s"},
                      {"TUTTI_LOG", "INFO"},
                      {"TUTTI_ALGORITHM", "two_shot"},
                      {"TUTTI_BLOCKS", "4"},
                      {"TUTTI_PACKING", "Off"},
                      {"TUTTI_WINDOW_BYTES", "2 GiB"},
                      {"TUTTI_MEMORY", "Host"},
                      {"TUTTI_COPY_THRESHOLD", "512k"},
                      {"TUTTI_ON_FAILURE", "exit"},
                      {"TUTTI_SOCKET_IFNAME", "^lo"},
                      {"TUTTI_PORT", ""}};
  for (auto& [name, value] : variables) value = fmt::format(fmt::runtime(form), value);
  const Options options = options_from(variables);
  CHECK(place(variables) == "1 of 2 at spark:29501");
  CHECK(options.device == Device::cuda(1));
  CHECK(options.transport == Transport::verbs);
  CHECK(options.hca == "=a, b:1");
  CHECK(options.socket_ifname == "^lo");
  CHECK(options.timeout == 1500ms);
  CHECK(options.log == LogLevel::info);
  CHECK(options.algorithm == Algorithm::two_shot);
  CHECK(options.blocks == 4);
  CHECK(options.packing == Packing::off);
  CHECK(options.window_bytes == 2ULL << 30);
  CHECK(options.memory == Memory::host);
  CHECK(options.copy_threshold == 512 << 10);
  CHECK(options.on_failure == OnFailure::exit);
}

TEST_CASE("packing is a word or a switch") {
  CHECK(options_from({}).packing == Packing::automatic);
  for (const auto& [text, packing] :
       {std::pair{"AUTO", Packing::automatic}, {"on", Packing::on}, {"1", Packing::on}, {"false", Packing::off}})
    CHECK(options_from({{"TUTTI_PACKING", text}}).packing == packing);
}

TEST_CASE("a malformed value is named, with what was expected") {
  const std::vector<std::array<std::string, 3>> cases{
      {"TUTTI_TRANSPORT", "rdma", "one of auto, shm, verbs, tcp"},
      {"TUTTI_TIMEOUT", "10 min", "seconds"},
      {"TUTTI_TIMEOUT", "1,5", "seconds"},
      {"TUTTI_TIMEOUT", "-1", "seconds"},
      {"TUTTI_TIMEOUT", "nan", "seconds"},
      {"TUTTI_DEVICE", "cuda:x", "host, cuda"},
      {"TUTTI_PORT", "65536", "a whole number from 1 to 65535"},
      {"MASTER_PORT", "{port}", "a whole number"},
      {"MASTER_ADDR", "spark:29500", "a host alone"},
      {"TUTTI_ADDRESS", "spark", "host:port"},
      {"TUTTI_ORDER", "ring", "one of fixed, any"},
      {"TUTTI_PACKING", "bf16", "one of auto, on, off"},
      {"TUTTI_BLOCKS", "17", "a whole number from 0 to 16"},
      {"TUTTI_WINDOW_BYTES", "17179869184G", "bytes"},
      {"TUTTI_MEMORY", "gpu", "one of host, device"},
      {"RANK", "-1", "a whole number from 0"},
      {"WORLD_SIZE", "17", "a whole number from 1 to 16"},
  };
  for (const auto& [name, value, expected] : cases) {
    Variables variables{{"RANK", "0"}, {"WORLD_SIZE", "4"}};
    variables[name] = value;
    CHECK_THAT(error_of([&] { options_from(variables); }),
               says(fmt::format("{} is \"{}\"; expected {}", name, value, expected)));
  }
  CHECK_THAT(error_of([] { options_from({{"WORLD_SIZE", "4"}}); }), says("RANK is not set"));
}

TEST_CASE("name lists follow NCCL's rules") {
  const auto selected = [](const char* text) {
    const detail::NameList list{text};
    std::multimap<std::size_t, std::string> names;
    for (const char* name : {"mlx5_1", "mlx5_10", "rxe0"})
      if (const auto place = list.place(name)) names.emplace(*place, name);
    std::string all;
    for (const auto& [place, name] : names) all += name + " ";
    return all;
  };
  CHECK(selected("") == "mlx5_1 mlx5_10 rxe0 ");
  CHECK(selected("mlx5_1") == "mlx5_1 mlx5_10 ");
  CHECK(selected("=mlx5_1") == "mlx5_1 ");
  CHECK(selected("^mlx5_1") == "rxe0 ");
  CHECK(selected("^=mlx5_1,rxe0") == "mlx5_10 ");
  CHECK(selected("rxe0:1, mlx5_10,") == "rxe0 mlx5_10 ");
  CHECK(selected("rxe0:2,=mlx5_1") == "mlx5_1 ");
  CHECK(selected("=mlx5_1:1:0:0,rxe0::2:1") == "mlx5_1 rxe0 ");  // with rails and planes
  CHECK(selected("rxe0:2:1:1").empty());
  CHECK(selected("^rxe0:2") == "mlx5_1 mlx5_10 rxe0 ");
}

TEST_CASE("an option by name is parsed as its variable, and comes before it") {
  Options options;
  detail::set_option(options, "timeout", "1.5");
  detail::set_option(options, "Graph_Mixing", "False");
  detail::set_option(options, "hca", "mine");
  detail::set_option(options, "token", "secret,");
  const Variables variables{{"TUTTI_TIMEOUT", "malformed"},
                            {"NCCL_GRAPH_MIXING_SUPPORT", "1"},
                            {"NCCL_IB_HCA", "theirs"},
                            {"TUTTI_TOKEN", "other"},
                            {"TUTTI_BLOCKS", "2"}};
  options = with_only(variables, [&] { return detail::read_options(options, {}); });
  CHECK(fmt::format("{} {} {} {} {}", options.timeout.count(), options.graph_mixing, options.hca, options.token,
                    options.blocks) == "1.5 false mine secret, 2");
  CHECK_THAT(error_of([&] { detail::set_option(options, "order", "ring"); }),
             says("order is \"ring\"; expected one of"));
  CHECK_THAT(error_of([&] { detail::set_option(options, "timeuot", "1"); }),
             says("there is no option \"timeuot\"; expected one of algorithm, blocks"));
}

Options drop_in_options_from(const Variables& variables) {
  return with_only(variables, [] { return detail::read_options({}, {.drop_in = true}); });
}

TEST_CASE("NCCL's variables set what they stand for, behind tutti's own") {
  Variables variables{{"NCCL_DEBUG", "trace"}, {"NCCL_GRAPH_MIXING_SUPPORT", "0"}, {"NCCL_P2P_DISABLE", "1"}};
  Options options = options_from(variables);
  CHECK((options.log == LogLevel::info && !options.graph_mixing && options.memory == Memory::host));
  variables.insert({{"TUTTI_LOG", "off"}, {"TUTTI_GRAPH_MIXING", "1"}, {"TUTTI_MEMORY", "device"}});
  options = options_from(variables);
  CHECK((options.log == LogLevel::off && options.graph_mixing && options.memory == Memory::device));
  CHECK(options_from({{"NCCL_DEBUG", "VERSION"}}).log == LogLevel::warn);
  CHECK(options_from({{"NCCL_P2P_LEVEL", "LOC"}}).memory == Memory::host);
  CHECK(options_from({{"NCCL_P2P_LEVEL", "NVL"}}).memory == Memory::device);
}

TEST_CASE("NCCL_SHM_DISABLE leaves GPUs their peer-to-peer transport") {
  CHECK(!detail::allows_shm(options_from({{"NCCL_SHM_DISABLE", "1"}})));
  CHECK(detail::allows_shm(options_from({{"NCCL_SHM_DISABLE", "1"}, {"TUTTI_DEVICE", "cuda"}})));
  CHECK(!detail::allows_shm(
      options_from({{"NCCL_SHM_DISABLE", "1"}, {"TUTTI_DEVICE", "cuda"}, {"NCCL_P2P_DISABLE", "1"}})));
}

TEST_CASE("only the drop-in refuses a variable, since beside any other program it may be meant for NCCL") {
  const auto [name, value] = GENERATE(table<std::string, std::string>({{"NCCL_NET", "AWS Libfabric"},
                                                                       {"NCCL_ENV_PLUGIN", "site"},
                                                                       {"NCCL_MNNVL_ENABLE", "1"},
                                                                       {"NCCL_IB_PKEY", "2"},
                                                                       {"NCCL_IB_DISABLE", "maybe"},
                                                                       {"NCCL_SOCKET_FAMILY", "IPv4"}}));
  CHECK_THAT(drop_in_options_from({{name, value}}).environment.fault, says(fmt::format("{} is \"{}\"; ", name, value)));
  CHECK(options_from({{name, value}}).environment.fault.empty());
}

TEST_CASE("what launch scripts set is accepted") {
  Variables variables{{"NCCL_NET", "IB"},
                      {"NCCL_NET_PLUGIN", "none"},
                      {"NCCL_IB_DISABLE", "0"},
                      {"NCCL_IB_TIMEOUT", "23"},
                      {"NCCL_IB_ROCE_VERSION_NUM", "2"},
                      {"NCCL_IGNORE_CPU_AFFINITY", "1"},
                      {"NCCL_MNNVL_ENABLE", "0"},
                      {"NCCL_DEBUG", "WARN"},
                      {"NCCL_ENV_PLUGIN", "none"},
                      {"NCCL_IB_GID_INDEX", "-1"},
                      {"NCCL_IB_SUBNET_AWARE_ROUTING", "1"}};
  for (const detail::Setting& setting : detail::nccl_settings())
    if (!setting.apply && setting.variable != std::string_view{"NCCL_CONF_FILE"})
      variables.emplace(setting.variable, "?");
  const Options options = drop_in_options_from(variables);
  CHECK_NOTHROW(detail::require_valid(options));
  CHECK(options.environment.warnings.empty());
}

/// A home folder with a .nccl.conf.
struct Home {
  explicit Home(const std::string& text) {
    std::filesystem::create_directory(folder);
    std::ofstream{file} << text;
  }
  ~Home() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  std::string folder = std::filesystem::temp_directory_path() / fmt::format("tutti-home-{}", getpid());
  std::string file = folder + "/.nccl.conf";
};

TEST_CASE("NCCL's configuration file is read behind the environment, however it was saved") {
  const Home home{GENERATE(
      as<std::string>{}, "# NCCL_IB_TC=1\nNCCL_SOCKET_IFNAME==eno1\nNCCL_IB_TC=106\nNCCL_IB_TC=2\nNCCL_IB_HCA=a,b\n",
      "\xef\xbb\xbfNCCL_SOCKET_IFNAME==eno1\r\n\r\nNCCL_IB_TC=106\r\nNCCL_IB_HCA=a,b",
      "[site]\n  NCCL_SOCKET_IFNAME = \"=eno1\"\nexport NCCL_IB_TC=106  # DSCP 26\nnccl_ib_hca='a,b';\n")};
  const auto seen = [](const Variables& variables) {
    const Options options = options_from(variables);
    return fmt::format("{} {} [{}] {}", options.socket_ifname, options.traffic_class, options.hca,
                       options.environment.warnings.size());
  };
  CHECK(seen({{"HOME", home.folder}}) == "=eno1 106 [a,b] 0");
  CHECK(seen({{"NCCL_CONF_FILE", home.file}}) == "=eno1 106 [a,b] 0");
  CHECK(seen({{"HOME", home.folder}, {"NCCL_IB_TC", "8"}, {"NCCL_IB_HCA", ""}}) == "=eno1 8 [] 0");
  CHECK(seen({{"HOME", home.folder}, {"NCCL_CONF_FILE", "/dev/null"}}) == " 0 [] 0");
  CHECK(detail::has_nccls_devices(options_from({{"HOME", home.folder}})));
}

TEST_CASE("what a configuration file gets wrong is named, with the file") {
  const auto warning_for = [](const std::string& text) {
    const Home home{text};
    const Options options = options_from({{"HOME", home.folder}});
    return fmt::format("{}{}", options.environment.fault, fmt::join(options.environment.warnings, ""));
  };
  CHECK_THAT(warning_for("NCCL_IB_TC=300"), says("/.nccl.conf is \"300\"; expected a whole number"));
  CHECK_THAT(warning_for("NCCL_DEBUG=INFO."), says("which is ignored; expected VERSION, WARN, INFO or TRACE"));
  CHECK_THAT(warning_for("NCCL_IB_TC: 8"), says("the line \"NCCL_IB_TC: 8\" in") && says("expected NAME=value"));
  CHECK_THAT(warning_for("TUTTI_TOKEN=secret"), says("set it in the environment") && !says("secret"));
  CHECK_THAT(warning_for({"\xff\xfeN\0C\0", 6}), says("save it as UTF-8"));
  CHECK_THAT(options_from({{"NCCL_CONF_FILE", "/no/such"}}).environment.warnings.at(0),
             says("NCCL_CONF_FILE is \"/no/such\", which is not a file that can be read"));
}

}  // namespace
}  // namespace tutti::test
