#include "lib/transport/verbs_library.hpp"

#include <dlfcn.h>

#include "lib/base/error.hpp"

namespace tutti::detail {
namespace {

Verbs load_verbs() {
  void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) fail("libibverbs cannot be loaded ({})", dlerror());
  // By version, since the library also has functions of these names that take other structs.
  const auto find = [&]<class Function>(Function*& function, const char* name, const char* version = "IBVERBS_1.1") {
    function = reinterpret_cast<Function*>(dlvsym(library, name, version));
    if (!function) fail("libibverbs is older than rdma-core 32 ({})", dlerror());
  };
  Verbs found{};
  find(found.get_device_list, "ibv_get_device_list");
  find(found.free_device_list, "ibv_free_device_list");
  find(found.get_device_name, "ibv_get_device_name");
  find(found.open_device, "ibv_open_device");
  find(found.close_device, "ibv_close_device");
  find(found.query_device, "ibv_query_device");
  find(found.query_port, "ibv_query_port");
  find(found.query_gid_ex, "_ibv_query_gid_ex", "IBVERBS_1.11");
  find(found.alloc_pd, "ibv_alloc_pd");
  find(found.dealloc_pd, "ibv_dealloc_pd");
  find(found.reg_mr_iova2, "ibv_reg_mr_iova2", "IBVERBS_1.8");
  find(found.dereg_mr, "ibv_dereg_mr");
  find(found.create_cq, "ibv_create_cq");
  find(found.destroy_cq, "ibv_destroy_cq");
  find(found.create_qp, "ibv_create_qp");
  find(found.modify_qp, "ibv_modify_qp");
  find(found.destroy_qp, "ibv_destroy_qp");
  find(found.wc_status_str, "ibv_wc_status_str");
  return found;
}

}  // namespace

const Verbs& verbs() {
  static const Verbs loaded = load_verbs();
  return loaded;
}

}  // namespace tutti::detail
