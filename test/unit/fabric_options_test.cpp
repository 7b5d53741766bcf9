// The settings of the fabric: other libraries' names for them, and maps as people write them.

#include <fmt/core.h>

#include "lib/options/peer_map.hpp"
#include "lib/options/values.hpp"
#include "support/fixture.hpp"
#include "support/variables.hpp"

namespace tutti::test {
namespace {

using detail::PeerMap;

Options options_of(int rank, Variables variables) {
  variables.insert({{"RANK", std::to_string(rank)}, {"WORLD_SIZE", "4"}});
  return options_from(variables);
}

/// What all four ranks make of the maps, written out again.
std::string maps_from(const std::string& name, const std::string& value) {
  std::vector<PeerMap> maps(4);
  for (int rank = 0; rank < 4; ++rank) maps[rank] = PeerMap::of(options_of(rank, {{name, value}}));
  return detail::format_maps(maps);
}

/// The one error with which a communicator of four fails on all ranks, when rank 2 alone has `variables`.
std::string error_with(const Variables& variables, const Variables& others = {}) {
  std::array<Options, 4> all;
  for (int rank = 0; rank < 4; ++rank) all[rank] = options_of(rank, rank == 2 ? variables : others);
  return common_error(try_ranks(4, [&](Rank& rank) {
    Options options = all[rank.index()];
    options.address = rank.options.address, options.timeout = 30s;
    const Communicator comm{options};
  }));
}

TEST_CASE("a launcher's variables are read, behind tutti's own") {
  Variables variables{{"NCCL_IB_HCA", "^mlx5_9"},
                      {"NCCL_IB_GID_INDEX", "3"},
                      {"NCCL_IB_TC", "0x6A"},
                      {"NCCL_SOCKET_IFNAME", "=enP7s7"},
                      {"B12X_ROCE_HCA", ""},
                      {"B12X_ROCE_PEER_HCA_MAPS", "all"},
                      {"B12X_ROCE_OPPOSITE_PATHS", " 4\r"},
                      {"B12X_ROCE_WAVE_MODE", "'Opposite-First'"},
                      {"B12X_ROCE_TWO_WAVE_THRESHOLD_BYTES", "0"}};
  const auto seen = [&] {
    const Options o = options_from(variables);
    return fmt::format("{} {} {} {} [{}] [{}] {} {} {} {}", o.hca, o.gid_index, o.traffic_class, o.socket_ifname,
                       o.peer_hca_map, o.peer_hca_maps, o.opposite_paths, static_cast<int>(o.wave_mode),
                       o.wave_threshold, o.forward_window);
  };
  CHECK(seen() == "^mlx5_9 3 106 =enP7s7 [] [all] 4 1 0 32768");
  variables.insert({{"B12X_ROCE_GID_INDEX", "5"}, {"B12X_ROCE_TRAFFIC_CLASS", "8"}, {"B12X_ROCE_PEER_HCA_MAP", "own"}});
  variables["B12X_ROCE_HCA"] = "b";
  CHECK(seen() == "b 5 8 =enP7s7 [own] [] 4 1 0 32768");
  variables.insert({{"TUTTI_HCA", "t"},
                    {"TUTTI_GID_INDEX", "-1"},
                    {"TUTTI_TRAFFIC_CLASS", "0"},
                    {"TUTTI_SOCKET_IFNAME", "lo"},
                    {"TUTTI_PEER_HCA_MAPS", "ours"},
                    {"TUTTI_OPPOSITE_PATHS", "2"},
                    {"TUTTI_WAVE_MODE", "strict3"},
                    {"TUTTI_WAVE_THRESHOLD", "1 MiB"},
                    {"TUTTI_FORWARD_WINDOW", "128k"}});
  CHECK(seen() == "t -1 0 lo [] [ours] 2 3 1048576 131072");
}

TEST_CASE("maps as people save them read as clean ones") {
  const std::string clean = GENERATE(kUsualMaps, kReversedMaps, kFourPathMaps);
  const auto with = [&](char separator, const std::string& instead) {
    std::string text;
    for (const char letter : clean) text += letter == separator ? instead : std::string{letter};
    return text;
  };
  for (const std::string& value :
       {clean, " \"" + clean + ";\"\r\n", "\xef\xbb\xbf'" + clean + "',", with(';', " ; "), with(';', ",;"),
        with(';', ";\r\n"), with(';', "\r\n"), with(';', "';'"), with(',', ", "), with('=', " = "), with('/', " / ")}) {
    CAPTURE(value);
    CHECK(maps_from("TUTTI_PEER_HCA_MAPS", value) == clean);
  }
  CHECK(PeerMap::of(options_of(1, {{"B12X_ROCE_PEER_HCA_MAP", "3=NONE, 0=01/3/,2=0;"}})).entry(0) == "0=1/3");
}

TEST_CASE("a wrong value on one rank fails all, quoting it and saying what would work") {
  const auto [name, value, words] = GENERATE(table<std::string, std::string, std::string>({
      {"TUTTI_PEER_HCA_MAP", "0=1/2,3=0/2",
       "gives this rank \"0=1/2,3=0/2\", which leaves out rank 1; expected an entry"},
      {"TUTTI_PEER_HCA_MAP", "0=1,1=1,0=2", "has the entry \"0=2\"; rank 0 is there already"},
      {"TUTTI_PEER_HCA_MAP", "1=0/2,2=0/3,3=1/3", "has the entry \"2=0/3\"; that is this rank itself"},
      {"TUTTI_PEER_HCA_MAP", "0=1,1=1,4=1", "has the entry \"4=1\"; there is no rank 4; expected ranks 0, 1, 3"},
      {"TUTTI_PEER_HCA_MAP", "0=1/4", "has the entry \"0=1/4\"; expected device indices from 0 to 3"},
      {"TUTTI_PEER_HCA_MAP", "0=mlx5_0", "has the entry \"0=mlx5_0\"; expected device indices"},
      {"TUTTI_PEER_HCA_MAP", "0=0/1/2/3/0", "has the entry \"0=0/1/2/3/0\"; expected 1 to 4 paths"},
      {"TUTTI_PEER_HCA_MAP", "0=1 1=1", "has the entry \"0=1 1=1\"; expected a comma between entries"},
      {"TUTTI_PEER_HCA_MAP", "0=", "has the entry \"0=\"; expected 1 to 4 paths"},
      {"TUTTI_PEER_HCA_MAP", "0:1/2", "has the entry \"0:1/2\"; expected PEER=DEVICE/DEVICE"},
      {"B12X_ROCE_PEER_HCA_MAP", "0=1;1=1", "is \"0=1;1=1\", which holds 2 maps; expected only this rank's"},
      {"B12X_ROCE_PEER_HCA_MAPS", "0=1;1=1", "is \"0=1;1=1\", which holds 2 maps; expected one for each of the 4"},
      {"B12X_ROCE_PEER_HCA_MAPS", "<your maps>", "is \"<your maps>\", which holds a placeholder"},
      {"B12X_ROCE_PEER_HCA_MAP", "REPLACE_ME", "has the entry \"REPLACE_ME\"; expected PEER="},
      {"NCCL_IB_HCA", "${HCA}", "is \"${HCA}\", which holds a placeholder"},
      {"NCCL_IB_GID_INDEX", "{{ gid }}", "is \"{{ gid }}\", which holds a placeholder"},
      {"TUTTI_HCA", "a:b", "is \"a:b\"; expected names separated by commas"},
      {"B12X_ROCE_HCA", "a,^b", "is \"a,^b\"; expected names separated by commas"},
      {"NCCL_IB_TC", "256", "is \"256\"; expected a whole number from 0 to 255"},
      {"B12X_ROCE_OPPOSITE_PATHS", "3", "is \"3\"; expected 2 or 4"},
      {"B12X_ROCE_WAVE_MODE", "three",
       "is \"three\"; expected one of two, opposite_first, mixed2, strict3, balanced32"},
      {"TUTTI_WAVE_THRESHOLD", "131,072", "is \"131,072\"; expected bytes, such as 131072 or 128K"},
      {"TUTTI_FORWARD_WINDOW", "32", "is \"32\"; expected bytes, such as 131072 or 128K, at least 8192"},
  }));
  CHECK_THAT(error_with({{name, value}}), says("rank 2: " + name + " " + words));
}

TEST_CASE("ranks whose settings do not go together all say so") {
  const Variables usual{{"TUTTI_PEER_HCA_MAPS", kUsualMaps}};
  CHECK_THAT(error_with({}, usual), says("rank 0 has TUTTI_PEER_HCA_MAPS and rank 2 has no map"));
  CHECK_THAT(error_with({{"TUTTI_PEER_HCA_MAP", "0=1/2/3/0,1=1/3,3=0/2"}}, usual),
             says("has \"2=0/3\" on rank 0 but \"0=1/2/3/0\" on rank 2; expected the same number of paths"));
  CHECK_THAT(error_with({{"TUTTI_WAVE_MODE", "mixed2"}}), says("rank 2 has wave_mode mixed2 and rank 0 has two"));
  CHECK_THAT(error_with({{"TUTTI_PACKING", "off"}}), says("rank 2 has packing off and rank 0 has auto"));
  CHECK_THAT(error_with({{"TUTTI_ORDER", "any"}}), says("rank 2 has order any and rank 0 has fixed"));
  CHECK_THAT(error_with({{"TUTTI_ALGORITHM", "ring"}}),
             says("does not combine in rank order; expected order to be any"));
}

TEST_CASE("a peer that is out of reach gets as long as NCCL's settings would give it") {
  const auto seconds = [](const Variables& variables) {
    return std::lround(options_from(variables).reconnect_timeout.count());
  };
  CHECK(seconds({}) == 30);
  CHECK(seconds({{"NCCL_IB_TIMEOUT", "23"}}) == 241);
  CHECK(seconds({{"NCCL_IB_TIMEOUT", " 22\r"}, {"NCCL_IB_RETRY_CNT", "2"}}) == 34);
  CHECK(seconds({{"NCCL_IB_RETRY_CNT", "13"}}) == 30);
  CHECK(seconds({{"NCCL_IB_TIMEOUT", "0"}}) == 0);
  CHECK(seconds({{"NCCL_IB_TIMEOUT", "40"}}) == 0);
  CHECK(seconds({{"NCCL_IB_TIMEOUT", "23"}, {"TUTTI_RECONNECT_TIMEOUT", "8s"}}) == 8);
}

TEST_CASE("a spin limit gets one line that points to the timeout") {
  const CapturedLog log;
  Communicator{
      options_from({{"B12X_ROCE_SPIN_LIMIT", "20000000"}, {"NCCL_IB_HCA", "absent0"}, {"TUTTI_TRANSPORT", "tcp"}})}
      .check();
  CHECK(log.text() ==
        "tutti[0]: warning: B12X_ROCE_SPIN_LIMIT is ignored: a late peer is waited for by the clock, for TUTTI_TIMEOUT "
        "seconds (now 600)\n");
}

}  // namespace
}  // namespace tutti::test
