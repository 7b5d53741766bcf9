// libibverbs, which is loaded at run time so that a machine without it can still use the other transports.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

namespace tutti::detail {

/// The library's functions, without their prefix. Of those that its header defines inline, only ibv_post_send and
/// ibv_poll_cq may be called: they go through the device's context, while others call into the library by name.
struct Verbs {
  decltype(&ibv_get_device_list) get_device_list;
  decltype(&ibv_free_device_list) free_device_list;
  decltype(&ibv_get_device_name) get_device_name;
  decltype(&ibv_open_device) open_device;
  decltype(&ibv_close_device) close_device;
  decltype(&ibv_query_device) query_device;
  /// Fills the attributes as far as `flags`, and leaves the later ones alone.
  decltype(&ibv_query_port) query_port;
  decltype(&_ibv_query_gid_ex) query_gid_ex;
  decltype(&ibv_alloc_pd) alloc_pd;
  decltype(&ibv_dealloc_pd) dealloc_pd;
  decltype(&ibv_reg_mr_iova2) reg_mr_iova2;
  decltype(&ibv_dereg_mr) dereg_mr;
  decltype(&ibv_create_cq) create_cq;
  decltype(&ibv_destroy_cq) destroy_cq;
  decltype(&ibv_create_qp) create_qp;
  decltype(&ibv_modify_qp) modify_qp;
  decltype(&ibv_destroy_qp) destroy_qp;
  decltype(&ibv_wc_status_str) wc_status_str;
};

/// Loads the library for good, or throws an Error that says why it cannot.
const Verbs& verbs();

template <auto Release>
struct VerbsReleaser {
  // NOLINTNEXTLINE(bugprone-exception-escape): the library made the object, so it is loaded
  void operator()(auto* object) const noexcept { (verbs().*Release)(object); }
};

/// Owns a verbs object, which member `Release` of Verbs destroys.
template <class T, auto Release>
using VerbsOwner = std::unique_ptr<T, VerbsReleaser<Release>>;

}  // namespace tutti::detail
