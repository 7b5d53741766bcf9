// Making and ending communicators.

#include <algorithm>
#include <bit>
#include <deque>

#include "lib/base/ranks.hpp"
#include "lib/bootstrap/interface.hpp"
#include "lib/bootstrap/signpost.hpp"
#include "lib/nccl/group.hpp"
#include "lib/nccl/settings.hpp"
#include "lib/options/values.hpp"
#include "lib/options/variables.hpp"

namespace tutti::detail::nccl {
namespace {

/// What an ncclUniqueId holds: where rank 0 or a signpost to it will listen, and the token.
struct UniqueId {
  static constexpr std::uint64_t kMagic = Hello::kMagic;

  std::uint64_t magic;
  Nonce token;  // zero if each rank may have made its own id
  FixedText<kLongestAddress> address;
};

ncclUniqueId make_id(const std::string& address, const Nonce& token) {
  if (address.size() > kLongestAddress) fail("expected at most {} characters", kLongestAddress);
  return std::bit_cast<ncclUniqueId>(UniqueId{UniqueId::kMagic, token, FixedText<kLongestAddress>{address}});
}

std::string text_of(const Nonce& token) { return fmt::format("{:02x}", fmt::join(token, "")); }

/// The latest ids that this process has made.
class DrawnIds {
 public:
  ncclUniqueId draw(const std::vector<Interface>& interfaces) {
    const std::scoped_lock lock{mutex_};
    if (ids_.size() == kMost) {
      const auto used = std::ranges::find_if(ids_, [](const Drawn& each) { return !each.signpost; });
      ids_.erase(used == ids_.end() ? ids_.begin() : used);
    }
    const Nonce token = fresh_nonce();
    const Drawn& drawn = ids_.emplace_back(reserve(interfaces, text_of(token)));
    return make_id(drawn.reserved.address.text(), token);
  }

  /// All ranks of the id with this token have met.
  void take_signpost_down(const std::string& token) {
    const std::scoped_lock lock{mutex_};
    if (const auto found = std::ranges::find(ids_, token, &Drawn::token); found != ids_.end()) found->signpost.reset();
  }

 private:
  static constexpr std::size_t kMost = 64;
  static constexpr int kMostTries = 4;

  struct Drawn {
    ReservedAddress reserved;
    std::string token;
    std::unique_ptr<Signpost> signpost{};
  };

  /// The UDP port of the same number may be taken. Without any, an id still serves a rank 0 on this machine.
  static Drawn reserve(const std::vector<Interface>& interfaces, const std::string& token) {
    for (int tries = 1;; ++tries) {
      Drawn drawn{ReservedAddress{interfaces}, token};
      try {
        drawn.signpost = std::make_unique<Signpost>(drawn.reserved.address, Secret{token});
      } catch (const Error&) {
        if (tries < kMostTries) continue;
      }
      return drawn;
    }
  }

  std::mutex mutex_;
  std::deque<Drawn> ids_;
};

ncclUniqueId draw_id(const std::vector<Interface>& interfaces) { return of_this_process<DrawnIds>().draw(interfaces); }

Options options_for(const ncclUniqueId& id, int rank, int size, std::optional<int> device) {
  const auto unique_id = std::bit_cast<UniqueId>(id);
  if (unique_id.magic != UniqueId::kMagic) fail("the id is not one of tutti's; expected all ranks to use the drop-in");
  if (size < 1 || size > kMaxRanks || rank < 0 || rank >= size)
    fail("got rank {} of {}; expected a rank among 1 to {} of them", rank, size, kMaxRanks);
  Options options = settings();
  options.rank = rank, options.size = size, options.address = unique_id.address.view();
  if (unique_id.token != Nonce{}) options.token = text_of(unique_id.token);
  if (options.device != Device::host())
    options.device = current_gpu(), options.device.index = device.value_or(options.device.index);

  if (const Address address = Address::parse(options.address);
      rank == 0 && unique_id.token == Nonce{} && !is_this_machine(address))
    cannot(fmt::format("use an id that NCCL_COMM_ID places on another machine ({}) than rank 0's", address.host));
  return options;
}

/// An engine makes its communicators one after another on the same ranks. It has no time limit of its own, and must not
/// wait out ours for a rank that is known to be dead.
void require_no_dead_peer(Time start) {
  constexpr auto kPatience = 10s;
  if (Clock::now() - start < kPatience) return;
  for (const Group::Shared& group : Group::all_open())
    if (const Health& health = group->health(); health.gone_peers && health.must_log())
      throw std::runtime_error(
          fmt::format("the set-up is late, and another communicator has failed: {}", health.cause()));
}

/// Gives `place` a new handle at once, and returns the work of setting it up, for `owner`'s batch.
std::function<void()> prepare_set_up(Batch& owner, const Handle::Shared& made, ncclComm_t& place,
                                     std::function<std::shared_ptr<Group>()> make, Handle::Poll poll = nullptr) {
  place = made->comm();
  owner.sets_up = true;
  const std::array busy{Handle::keep_busy(owner.handle), Handle::keep_busy(made)};
  return [blocking = owner.handle->blocking, made, busy, &place, poll, make = std::move(make)] {
    try {
      made->set_up(make, poll);
    } catch (...) {
      if (blocking) Handle::forget(made), place = nullptr;
      throw;
    }
  };
}

void add_rank(ncclComm_t* comm, const ncclUniqueId& id, int rank, int size, const ncclConfig_t* callers_config,
              std::optional<int> device = {}) {
  given(comm, "comm") = nullptr;
  Options options = options_for(id, rank, size, device);
  const Config config{callers_config};
  config.apply_to(options);
  const Handle::Shared made = Handle::open(options.device, config.blocking_or(true));
  const auto make = [options] {
    Group::Shared group = Group::create(options);
    of_this_process<DrawnIds>().take_signpost_down(options.token);
    return group;
  };
  Batch& batch = batch_for(made);
  batch.steps.push_back({prepare_set_up(batch, made, *comm, make, require_no_dead_peer)});
}

/// `make` takes what the config changes in the parent's options.
template <class Make>
std::function<void()> prepare_child(Batch& parent, ncclComm_t& place, const ncclConfig_t* callers_config,
                                    const Make& make) {
  const Config config{callers_config};
  const Handle::Shared child = Handle::open(parent.handle->device, config.blocking_or(parent.handle->blocking));
  return prepare_set_up(parent, child, place,
                        [=] { return make([&](Options& options) { config.apply_to(options); }); });
}

}  // namespace
}  // namespace tutti::detail::nccl

using namespace tutti::detail;
using namespace tutti::detail::nccl;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return result_of(__func__, [&] {
    const auto fixed = Variables{}.find("NCCL_COMM_ID");
    const auto id_for = [](std::string_view address) { return make_id(Address::parse(address).text(), {}); };
    given(id, "id") =
        fixed ? fixed->parse(id_for) : draw_id(choose_interfaces(settings(), choose_loopback(settings())));
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return in_group(__func__, [&] { add_rank(comm, id, rank, size, nullptr); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, const ncclConfig_t* config) {
  return in_group(__func__, [&] { add_rank(comm, id, rank, size, config); });
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count, const ncclUniqueId* ids,
                                      const ncclConfig_t* config) {
  return in_group(__func__,
                  [&] { add_rank(comm, given(id_count > 0 ? ids : nullptr, "the first id"), rank, size, config); });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  return in_group(__func__, [&] {
    const ncclUniqueId id = draw_id({Interface::alone(Endpoint::loopback())});
    given(comms, "comms");
    for (int rank = 0; rank < std::max(size, 1); ++rank)
      add_rank(comms + rank, id, rank, size, nullptr, devices && size > 0 ? devices[rank] : rank);
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made, const ncclConfig_t* config) {
  return in_group(__func__, [&] {
    if (made) *made = nullptr;
    Batch& batch = batch_for_collective(comm);
    ncclComm_t& place = given(made, "the new communicator's place");
    const auto make = [=, &group = batch.handle->group()](const Group::Adjust& adjust) {
      return group.split(color, key, adjust);
    };
    if (color >= 0) return batch.steps.push_back({prepare_child(batch, place, config, make), true});
    batch.sets_up = true;
    batch.steps.push_back({[make, busy = Handle::keep_busy(batch.handle)] { make({}); }, true});
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, const int* excluded, int count, ncclComm_t* made,
                            const ncclConfig_t* config, int flags) {
  return in_group(__func__, [&] {
    given(made, "the new communicator's place") = nullptr;
    constexpr int kShrinkAbort = 1;
    if (flags != 0 && flags != kShrinkAbort)
      fail("the flags are {}; expected NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", flags);
    const Handle::Shared parent = Handle::find(comm);
    Group& group = parent->group();
    const std::span gone{&given(excluded, "the list of excluded ranks"), static_cast<std::size_t>(std::max(count, 0))};
    if (std::ranges::any_of(gone, [&](int rank) { return rank < 0 || rank >= group.size() || rank == group.rank(); }))
      fail("the excluded ranks are {}; expected others than this one, below {}", fmt::join(gone, ", "), group.size());
    if (flags == kShrinkAbort) group.abort();
    std::vector<int> members;
    for (int rank = 0; rank < group.size(); ++rank)
      if (std::ranges::count(gone, rank) == 0) members.push_back(rank);
    const auto make = [&group, members](const Group::Adjust& adjust) { return group.make_subgroup(members, adjust); };
    Batch& batch = batch_for(parent);
    batch.steps.push_back({prepare_child(batch, *made, config, make)});
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return result_of(__func__, [&] {
    if (comm) Handle::find(comm)->group().synchronize();
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return result_of(__func__, [&] {
    if (comm) Handle::forget(Handle::find(comm));
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return result_of(__func__, [&] {
    if (comm) Handle::abort(Handle::find(comm));
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const std::string_view function = __func__;
  return result_of(function, [&] {
    const Handle::Shared handle = Handle::find(comm);
    given(state, "state") = handle->is_busy() ? ncclInProgress : result_of(function, [&] { handle->check(); });
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return result_of(__func__, [&] { given(size, "count") = Handle::find(comm)->communicator().size(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return result_of(__func__, [&] { given(rank, "rank") = Handle::find(comm)->communicator().rank(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return result_of(__func__, [&] { given(device, "device") = Handle::find(comm)->device.index; });
}
