// The verbs that list, open and describe devices.

#include <unistd.h>

#include <algorithm>

#include "hardware.hpp"
#include "ledger.hpp"
#include "queues.hpp"

using namespace nic;

namespace {

ibv_mtu mtu_code(int bytes) {
  for (const ibv_mtu code : {IBV_MTU_4096, IBV_MTU_2048, IBV_MTU_1024, IBV_MTU_512})
    if (128 << code <= bytes) return code;
  return IBV_MTU_256;
}

// Real tables are longer than their contents.
std::uint32_t gid_table_length(const Adapter& adapter) {
  if (!adapter.is_ethernet()) return 1;
  return std::max(16U, adapter.gids.empty() ? 0 : adapter.gids.rbegin()->first + 1);
}

int read_gid(const Adapter& adapter, std::uint32_t port, std::uint32_t index, ibv_gid_entry& entry) {
  if (port != 1 || index >= gid_table_length(adapter)) return errno = EINVAL;
  const auto found = adapter.gids.find(index);
  if (found == adapter.gids.end()) return errno = ENODATA;
  entry = {std::bit_cast<ibv_gid>(found->second.address), index, port, found->second.type, 0};
  if (adapter.spec.only_v1) entry.gid_type = IBV_GID_TYPE_ROCE_V1;
  return 0;
}

}  // namespace

ibv_device** ibv_get_device_list(int* num_devices) {
  const Call call{"ibv_get_device_list"};
  if (call.fault()) return nullptr;
  auto* list = new ibv_device* [adapters().size() + 1] {};
  int count = 0;
  for (const auto& adapter : adapters())
    if (adapter->spec.listed) list[count++] = adapter.get();
  if (num_devices) *num_devices = count;
  adopt(static_cast<const void*>(list), "a device list");
  return list;
}

void ibv_free_device_list(ibv_device** list) {
  const Call call{"ibv_free_device_list"};
  if (!call.release(static_cast<const void*>(list))) delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  const Call call{"ibv_open_device"};
  if (call.fault()) return nullptr;
  ibv_context* context = new Context{{}, static_cast<Adapter*>(device)->removals};
  context->device = device;
  context->cmd_fd = context->async_fd = -1;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_recv;
  context->ops.poll_cq = poll_cq;
  add_context(adapter_of(context));
  adopt(context, sentence("a context on ", device->name));
  return context;
}

int ibv_close_device(ibv_context* context) {
  const Call call{"ibv_close_device"};
  if (call.release(context)) return -1;
  remove_context(adapter_of(context));
  delete static_cast<Context*>(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const Call call{"ibv_query_device"};
  if (const int error = call.fault(context)) return error;
  *device_attr = {};
  device_attr->node_guid = device_attr->sys_image_guid = adapter_of(context).lid();
  device_attr->phys_port_cnt = 1;
  const softnic::Device& spec = adapter_of(context).spec;
  device_attr->vendor_id = spec.ignores_timeout ? 0x8086 : 0x2c9;
  device_attr->max_qp = spec.most_pairs;
  device_attr->max_mr = 4096;
  device_attr->max_mr_size = UINT64_MAX;
  device_attr->max_qp_wr = spec.queue_depth;
  device_attr->max_cqe = kMaxCompletions;
  device_attr->max_sge = 1;
  return 0;
}

// The caller's struct may be an older, shorter one, so it is not cleared.
int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  const Call call{"ibv_query_port"};
  if (const int error = call.fault(context)) return error;
  if (port_num != 1) return call.refuse(EINVAL, "there is no port ", +port_num);
  const Adapter& adapter = adapter_of(context);
  auto& port = *reinterpret_cast<ibv_port_attr*>(port_attr);
  port.state = adapter.spec.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = mtu_code(adapter.spec.mtu);
  port.link_layer = adapter.is_ethernet() ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  port.lid = adapter.is_ethernet() ? 0 : adapter.lid();
  port.gid_tbl_len = static_cast<int>(gid_table_length(adapter));
  port.max_msg_sz = kMaxWriteBytes;
  port.active_width = adapter.rate.width;
  port.active_speed = adapter.rate.speed;
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  const Call call{"ibv_query_gid"};
  ibv_gid_entry entry{};
  if (call.fault(context) || read_gid(adapter_of(context), port_num, index, entry) == EINVAL) return -1;
  *gid = entry.gid;  // a hole reads as zeros
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index, ibv_gid_entry* entry,
                      std::uint32_t flags, std::size_t entry_size) {
  const Call call{"ibv_query_gid_ex"};
  if (const int error = call.fault(context)) return error;
  if (flags || entry_size < sizeof *entry) return call.refuse(EINVAL, "unknown flags, or a short entry");
  return read_gid(adapter_of(context), port_num, gid_index, *entry);
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, std::size_t max_entries, std::uint32_t flags,
                             std::size_t entry_size) {
  const Call call{"ibv_query_gid_table"};
  if (const int error = call.fault(context)) return -error;
  if (flags || entry_size != sizeof *entries) return -call.refuse(EINVAL, "unknown flags or entry size");
  const Adapter& adapter = adapter_of(context);
  if (adapter.gids.size() > max_entries) return -EINVAL;
  for (const auto& [index, gid] : adapter.gids) read_gid(adapter, 1, index, *entries++);
  return std::ssize(adapter.gids);
}

// There are no asynchronous events. NCCL keeps a thread waiting for one.
int ibv_get_async_event(ibv_context*, ibv_async_event*) {
  for (;;) pause();
}
void ibv_ack_async_event(ibv_async_event*) {}
const char* ibv_event_type_str(ibv_event_type) { return "event"; }

int ibv_fork_init() { return 0; }
