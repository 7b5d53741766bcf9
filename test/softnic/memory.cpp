// The verbs for protection domains and memory regions.

#include "hardware.hpp"
#include "ledger.hpp"

using namespace nic;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Call call{"ibv_alloc_pd"};
  if (call.check(context) || call.fault(context)) return nullptr;
  auto* pd = new ibv_pd{context, 0};
  adopt(pd, sentence("a protection domain on ", context->device->name), {context});
  return pd;
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const Call call{"ibv_dealloc_pd"};
  if (const int error = call.release(pd)) return error;
  delete pd;
  return 0;
}

namespace {

int check_region(const Call& call, std::uint64_t address, std::size_t bytes, std::uint64_t iova, unsigned access) {
  if (!address || !bytes || address + bytes < address) return call.refuse(EINVAL, "the range is null, empty or wraps");
  if (iova != address) return call.refuse(EOPNOTSUPP, "softnic addresses a region only by its virtual address");
  if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) && !(access & IBV_ACCESS_LOCAL_WRITE))
    return call.refuse(EINVAL, "remote write access needs local write access");
  return 0;
}

}  // namespace

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, std::size_t length, std::uint64_t iova, unsigned access) {
  if (!pd) {  // a probe for this function
    errno = EINVAL;
    return nullptr;
  }
  const Call call{"ibv_reg_mr"};  // the header picks either function for that name
  const auto address = reinterpret_cast<std::uint64_t>(addr);
  if (call.check(pd) || call.fault(pd->context) || check_region(call, address, length, iova, access)) return nullptr;
  const auto fill = [&](RegionEntry& region) {
    region.pd = pd;
    region.address = address;
    region.bytes = length;
    region.access = access;
  };
  const RegionEntry* entry = adapter_of(pd->context).spec.pins ? fabric().regions.claim(fill) : nullptr;
  if (!entry) {
    errno = ENOMEM;
    return nullptr;
  }
  auto* mr = new ibv_mr{pd->context, pd, addr, length, 0, entry->number, entry->number};
  adopt(mr, sentence("a region of ", length, " bytes on ", pd->context->device->name), {pd});
  return mr;
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<std::uint64_t>(addr), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  const Call call{"ibv_dereg_mr"};
  if (const int error = call.release(mr)) return error;
  fabric().regions.retire(*fabric().regions.find(mr->lkey));
  delete mr;
  return 0;
}

std::vector<softnic::RegionInfo> softnic::regions() {
  const Call call{"regions"};
  std::vector<RegionInfo> found;
  for (const RegionEntry& region : fabric().regions.entries)
    if (region.number && region.owner == self())
      found.push_back({std::bit_cast<const void*>(region.address), region.bytes, region.access});
  return found;
}
