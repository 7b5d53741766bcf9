// Making and ending communicators.

#include <algorithm>
#include <cstring>
#include <deque>

#include "lib/fabric/interface.hpp"
#include "lib/nccl/group.hpp"
#include "lib/options/values.hpp"
#include "lib/split.hpp"
#include "lib/system/ranks.hpp"

namespace tutti::detail::nccl {
namespace {

/// What an ncclUniqueId holds: where rank 0 will listen, and the token.
struct Invitation {
  static constexpr std::uint64_t kMagic = Hello::kMagic;

  std::uint64_t magic;
  Nonce token;
  FixedText<80> address;
};
static_assert(sizeof(Invitation) <= sizeof(ncclUniqueId));

ncclUniqueId invite_to(const Endpoint& interface) {
  // Bound, so that the system gives the port to nobody else, but not listening, so that rank 0 can.
  constexpr std::size_t kMostPorts = 64;
  static std::mutex mutex;
  static std::deque<Fd> ports;
  const std::scoped_lock lock{mutex};
  if (ports.size() == kMostPorts) ports.pop_front();
  const std::string address = Endpoint::local_end(ports.emplace_back(bind_to(interface.with_port(0)))).text();
  const Invitation invitation{Invitation::kMagic, fresh_nonce(), FixedText<80>{address}};
  ncclUniqueId id{};
  std::memcpy(id.internal, &invitation, sizeof invitation);
  return id;
}

Options options_for(const ncclUniqueId& id, int rank, int size, std::optional<int> device) {
  Invitation invitation{};
  std::memcpy(static_cast<void*>(&invitation), id.internal, sizeof invitation);
  if (invitation.magic != Invitation::kMagic)
    fail("the id is not one of tutti's; expected all ranks to use the drop-in");
  if (size < 1 || size > kMaxRanks || rank < 0 || rank >= size)
    fail("got rank {} of {}; expected a rank among 1 to {} of them", rank, size, kMaxRanks);
  Options options = settings();
  options.rank = rank, options.size = size, options.address = invitation.address.view();
  options.token = fmt::format("{:02x}", fmt::join(invitation.token, ""));
  if (options.device != Device::host())
    options.device = current_gpu(), options.device.index = device.value_or(options.device.index);

  const std::string host = Address::parse(options.address).host;
  if (rank == 0 &&
      std::ranges::none_of(list_interfaces(), [&](const Interface& each) { return each.address.host() == host; }))
    cannot(fmt::format("use an id that was made on another machine ({}) than rank 0's", host));
  return options;
}

bool is_blocking(const ncclConfig_t* config, bool otherwise) {
  if (!config) return otherwise;
  if (config->magic != ncclConfig_t::kMagic) fail("the config is not set up; expected NCCL_CONFIG_INITIALIZER");
  return config->blocking != 0;
}

/// Gives `place` a new handle at once, and `owner`'s batch the work of setting it up.
void add_set_up(const Handle::Shared& owner, const Handle::Shared& made, ncclComm_t& place,
                std::function<std::shared_ptr<Core>()> make) {
  place = made->comm();
  Batch& batch = batch_for(owner);
  batch.sets_up = true;
  const std::array busy{Handle::keep_busy(owner), Handle::keep_busy(made)};
  batch.steps.emplace_back([owner, made, busy, &place, make = std::move(make)] {
    try {
      made->set_up(make);
    } catch (...) {
      if (owner->blocking) Handle::forget(made), place = nullptr;
      throw;
    }
  });
}

void add_rank(ncclComm_t* comm, const ncclUniqueId& id, int rank, int size, const ncclConfig_t* config,
              std::optional<int> device = {}) {
  given(comm, "comm") = nullptr;
  const Options options = options_for(id, rank, size, device);
  const Handle::Shared made = Handle::open(options.device, is_blocking(config, true));
  add_set_up(made, made, *comm, [options] { return std::make_shared<Core>(options, 0, Origin{true, Handle::rota()}); });
}

void add_child(const Handle::Shared& parent, ncclComm_t& place, const ncclConfig_t* config,
               std::function<std::shared_ptr<Core>()> make) {
  add_set_up(parent, Handle::open(parent->device, is_blocking(config, parent->blocking)), place, std::move(make));
}

}  // namespace
}  // namespace tutti::detail::nccl

using namespace tutti::detail;
using namespace tutti::detail::nccl;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return result_of(__func__, [&] { given(id, "id") = invite_to(choose_interface(settings(), true)); });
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
    const ncclUniqueId id = invite_to(Endpoint::loopback());
    given(comms, "comms");
    for (int rank = 0; rank < std::max(size, 1); ++rank)
      add_rank(comms + rank, id, rank, size, nullptr, devices && size > 0 ? devices[rank] : rank);
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* made, const ncclConfig_t* config) {
  return in_group(__func__, [&] {
    given(made, "the new communicator's place") = nullptr;
    const Handle::Shared parent = Handle::find(comm);
    const auto make = [=, &core = parent->core()] { return split(core, color, key); };
    if (color >= 0) return add_child(parent, *made, config, make);
    Batch& batch = batch_for(parent);
    batch.sets_up = true;
    batch.steps.emplace_back([make, busy = Handle::keep_busy(parent)] { make(); });
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, const int* excluded, int count, ncclComm_t* made,
                            const ncclConfig_t* config, int flags) {
  return in_group(__func__, [&] {
    given(made, "the new communicator's place") = nullptr;
    if (flags != 0) cannot("shrink a communicator while aborting it");
    const Handle::Shared parent = Handle::find(comm);
    Core& core = parent->core();
    const std::span gone{&given(excluded, "the list of excluded ranks"), static_cast<std::size_t>(std::max(count, 0))};
    if (std::ranges::any_of(gone, [&](int rank) { return rank < 0 || rank >= core.size() || rank == core.rank(); }))
      fail("the excluded ranks are {}; expected others than this one, below {}", fmt::join(gone, ", "), core.size());
    std::vector<int> members;
    for (int rank = 0; rank < core.size(); ++rank)
      if (std::ranges::count(gone, rank) == 0) members.push_back(rank);
    add_child(parent, *made, config, [&core, members] { return make_subgroup(core, members); });
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return result_of(__func__, [&] {
    if (comm) Handle::find(comm)->core().runtime().quiesce();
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
