#include "lib/bootstrap/agreement.hpp"

#include "lib/base/names.hpp"
#include "lib/options/values.hpp"

namespace tutti::detail {
namespace {

struct SharedSettings {
  Transport transport;
  Algorithm algorithm;
  int blocks;
  Order order;
  Packing packing;
  WaveMode wave_mode;
  int opposite_paths;
  std::size_t window_bytes, copy_threshold;
};

}  // namespace

void require_agreement(Bootstrap& bootstrap, const Options& options) {
  const std::vector all = bootstrap.run_on_all([&] {
    require_valid(options);
    return SharedSettings{options.transport,      options.algorithm,    options.blocks,
                          options.order,          options.packing,      options.wave_mode,
                          options.opposite_paths, options.window_bytes, options.copy_threshold};
  });
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const auto compare = [&](std::string_view name, const auto& theirs, const auto& first) {
      if (theirs != first)
        fail("rank {} has {} {} and rank 0 has {}; expected the same on all ranks", rank, name, theirs, first);
    };
    compare("transport", name_of(all[rank].transport), name_of(all[0].transport));
    compare("algorithm", name_of(all[rank].algorithm), name_of(all[0].algorithm));
    compare("blocks", all[rank].blocks, all[0].blocks);
    compare("order", name_of(all[rank].order), name_of(all[0].order));
    compare("packing", name_of(all[rank].packing), name_of(all[0].packing));
    compare("wave_mode", name_of(all[rank].wave_mode), name_of(all[0].wave_mode));
    compare("opposite_paths", all[rank].opposite_paths, all[0].opposite_paths);
    compare("window_bytes", all[rank].window_bytes, all[0].window_bytes);
    compare("copy_threshold", all[rank].copy_threshold, all[0].copy_threshold);
  }
}

}  // namespace tutti::detail
