#pragma once

#include <cstddef>

#include "tutti/dtype.hpp"

namespace tutti {

/// A send or a recv, as one of a group for `Communicator::send_recv`.
struct Transfer {
  static Transfer send(const void* in, std::size_t count, DType dtype, int peer) {
    return {const_cast<void*>(in), count, dtype, peer, false};
  }
  static Transfer recv(void* out, std::size_t count, DType dtype, int peer) { return {out, count, dtype, peer, true}; }

  template <Element T>
  static Transfer send(const T* in, std::size_t count, int peer) {
    return send(in, count, dtype_of<T>, peer);
  }
  template <Element T>
  static Transfer recv(T* out, std::size_t count, int peer) {
    return recv(out, count, dtype_of<T>, peer);
  }

  void* data;
  std::size_t count;
  DType dtype;
  int peer;
  bool incoming;
};

}  // namespace tutti
