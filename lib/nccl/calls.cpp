// The calls that move data.

#include <array>
#include <cstring>

#include "lib/arguments.hpp"
#include "lib/nccl/group.hpp"

namespace tutti::detail::nccl {
namespace {

DType dtype_for(ncclDataType_t type) {
  using enum DType;
  constexpr std::array kAll{i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16, f8e4m3, f8e5m2};
  if (static_cast<std::size_t>(type) >= kAll.size()) fail("{} is not one of NCCL's types", static_cast<int>(type));
  return kAll[type];
}

void multiply(Core& core, const Factor& factor, const std::byte* in, std::byte* out, std::uint64_t bytes,
              Stream stream) {
  const Cut cut{static_cast<int>(std::min<std::uint64_t>(bytes / kPieceBytes + 1, kContexts)), kPieceBytes};
  const ScaleCall call{{in, out, bytes, bytes, {}, cut, Op::prod}, factor.dtype, factor.place, factor.bits};
  core.launch(table_index(Kernel::scale), call, stream);
}

/// The input may not be changed, so the products pass through the scratch, a slice at a time.
void add_premultiplied(Batch& batch, const Factor& factor, const Signature& whole, const Call& buffers, Stream stream) {
  if (factor.dtype != whole.dtype)
    fail("the operator was made for {}, and the call is of {}", name_of(factor.dtype), name_of(whole.dtype));
  Core& core = batch.handle->core();
  const std::span scratch = batch.handle->scratch();
  const std::size_t parts = whole.collective == Collective::reduce_scatter ? core.size() : 1;
  const std::size_t longest = scratch.size() / parts / kLineBytes * kLineBytes;
  for (std::uint64_t at = 0; at < buffers.bytes; at += longest) {
    batch.steps.emplace_back([=, &core] {
      const std::uint64_t bytes = std::min(longest, buffers.bytes - at);
      for (std::size_t part = 0; part < parts; ++part)
        multiply(core, factor, buffers.in + part * buffers.bytes + at, &scratch[part * bytes], bytes, stream);
      Signature slice = whole;
      slice.width = bytes / size_of(whole.dtype);
      core.run(slice, scratch.data(), buffers.out ? buffers.out + at : nullptr, stream);
    });
  }
}

ncclResult_t collective(std::string_view function, Collective kind, const void* in, void* out, std::size_t count,
                        ncclDataType_t type, ncclRedOp_t op, int root, ncclComm_t comm, ncclStream_t stream) {
  return in_group(function, [&] {
    constexpr std::array kOps{Op::sum, Op::prod, Op::max, Op::min, Op::avg};
    const Handle::Shared handle = Handle::find(comm);
    Core& core = handle->core();
    const bool is_built_in = static_cast<std::size_t>(op) < kOps.size();
    const Signature signature{kind, dtype_for(type), is_built_in ? kOps[op] : Op::sum, 1, count, root};
    const Call buffers = checked_call(signature, in, out, core.rank(), core.size());
    if (handle->device.platform == Device::Platform::hip && has_op(kind) && type >= ncclFloat8e4m3)
      cannot("reduce RCCL's fp8, whose encoding depends on the GPU");
    if (!is_built_in) return add_premultiplied(batch_for(handle), handle->factor_of(op), signature, buffers, stream);
    if (count != 0) batch_for(handle).steps.emplace_back([=, &core] { core.run(signature, in, out, stream); });
  });
}

/// Adds sends and receives to a communicator's batch. They go as bytes, since NCCL lets the two ends differ in type.
class Messages {
 public:
  Messages(ncclComm_t comm, ncclDataType_t type, ncclStream_t stream)
      : batch_(batch_for(Handle::find(comm))), core_(batch_.handle->core()), dtype_(dtype_for(type)), stream_(stream) {}

  int rank() const { return core_.rank(); }
  int size() const { return core_.size(); }
  void send(const void* in, std::size_t start, std::size_t count, int peer) {
    add(Transfer::send(in, count, dtype_, peer), start);
  }
  void recv(void* out, std::size_t start, std::size_t count, int peer) {
    add(Transfer::recv(out, count, dtype_, peer), start);
  }

 private:
  void add(Transfer transfer, std::size_t start) {
    const auto [data, header] = checked_message(transfer, size());
    // Callers differ on whether both ends make an empty call.
    if (data)
      batch_.add({data + start * size_of(dtype_), header.count, DType::u8, transfer.peer, transfer.incoming}, stream_);
  }

  Batch& batch_;
  Core& core_;
  DType dtype_;
  ncclStream_t stream_;
};

}  // namespace
}  // namespace tutti::detail::nccl

using namespace tutti::detail;
using namespace tutti::detail::nccl;

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, const void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return result_of(__func__, [&] {
    Factor factor{dtype_for(type), &given(static_cast<const std::byte*>(scalar), "scalar"), 0};
    if (residence == ncclScalarHostImmediate)
      std::memcpy(&factor.bits, std::exchange(factor.place, nullptr), size_of(factor.dtype));
    given(op, "op") = Handle::find(comm)->add_factor(factor);
  });
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return result_of(__func__, [&] { Handle::find(comm)->remove_factor(op); });
}

ncclResult_t ncclAllReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, ncclStream_t stream) {
  return collective(__func__, Collective::allreduce, in, out, count, type, op, 0, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, ncclStream_t stream) {
  return collective(__func__, Collective::reduce_scatter, in, out, count, type, op, 0, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, ncclStream_t stream) {
  return collective(__func__, Collective::reduce, in, out, count, type, op, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           ncclStream_t stream) {
  return collective(__func__, Collective::allgather, in, out, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           ncclStream_t stream) {
  return collective(__func__, Collective::broadcast, in, out, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclBcast(void* data, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       ncclStream_t stream) {
  return collective(__func__, Collective::broadcast, data, data, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream_t stream) {
  return collective(__func__, Collective::alltoall, in, out, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclAllToAll(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream_t stream) {
  return collective(__func__, Collective::alltoall, in, out, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclAllToAllv(const void* in, const std::size_t* in_counts, const std::size_t* in_starts, void* out,
                           const std::size_t* out_counts, const std::size_t* out_starts, ncclDataType_t type,
                           ncclComm_t comm, ncclStream_t stream) {
  return in_group(__func__, [&] {
    if (!in_counts || !in_starts || !out_counts || !out_starts) fail("a list of counts or displacements is null");
    Messages messages{comm, type, stream};
    for (int peer = 0; peer < messages.size(); ++peer) {
      messages.send(in, in_starts[peer], in_counts[peer], peer);
      messages.recv(out, out_starts[peer], out_counts[peer], peer);
    }
  });
}

ncclResult_t ncclGather(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        ncclStream_t stream) {
  return in_group(__func__, [&] {
    Messages messages{comm, type, stream};
    messages.send(in, 0, count, root);
    for (int peer = 0; peer < messages.size() && messages.rank() == root; ++peer)
      messages.recv(out, peer * count, count, peer);
  });
}

ncclResult_t ncclScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         ncclStream_t stream) {
  return in_group(__func__, [&] {
    Messages messages{comm, type, stream};
    messages.recv(out, 0, count, root);
    for (int peer = 0; peer < messages.size() && messages.rank() == root; ++peer)
      messages.send(in, peer * count, count, peer);
  });
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream) {
  return in_group(__func__, [&] { Messages{comm, type, stream}.send(in, 0, count, peer); });
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream) {
  return in_group(__func__, [&] { Messages{comm, type, stream}.recv(out, 0, count, peer); });
}
