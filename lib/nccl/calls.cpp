// The calls that move data.

#include <array>
#include <cstring>

#include "lib/communicator/arguments.hpp"
#include "lib/communicator/transfers.hpp"
#include "lib/nccl/group.hpp"

namespace tutti::detail::nccl {
namespace {

DType dtype_for(ncclDataType_t type) {
  using enum DType;
  constexpr std::array kAll{i8, u8, i32, u32, i64, u64, f16, f32, f64, bf16, f8e4m3, f8e5m2};
  if (static_cast<std::size_t>(type) >= kAll.size()) fail("{} is not one of NCCL's types", static_cast<int>(type));
  return kAll[type];
}

void multiply(Group& group, const PreMulScalar& factor, const std::byte* in, std::byte* out, std::uint64_t bytes,
              Stream stream) {
  const Chunking chunking{static_cast<int>(std::min<std::uint64_t>(bytes / (64 << 10) + 1, kMostBlocks))};
  const ScaleCall call{{in, out, bytes, bytes, {}, chunking, Op::prod}, factor.dtype, factor.place, factor.bits};
  group.launch(table_index(Kernel::scale), call, stream);
}

/// The input may not be changed, so the products pass through the scratch, a slice at a time.
void add_premultiplied(Batch& batch, const PreMulScalar& factor, const Signature& whole, const Call& buffers,
                       Stream stream) {
  Group& group = batch.handle->group();
  const std::span scratch = batch.handle->scratch();
  const std::size_t parts = whole.collective == Collective::reduce_scatter ? group.size() : 1;
  const std::size_t longest = scratch.size() / parts / kLineBytes * kLineBytes;
  // Ranks that differ in the count could agree on every slice that they share.
  const bool is_one_slice = buffers.bytes != 0 && buffers.bytes <= longest;
  const Signature total{.dtype = whole.dtype, .rows = whole.width};  // of empty rows
  const Transfer output = Transfer::recv(buffers.out, buffers.out_bytes, DType::u8, group.rank());
  const auto add_step = [&](auto step, bool is_first) {
    const auto run = [=, &group] {
      if (is_first) group.check();
      in_steps(group, {&output, 1}, stream, step);
    };
    batch.steps.push_back({run, is_first});
  };
  if (!is_one_slice) add_step([=, &group] { group.run(total, nullptr, nullptr, stream); }, true);
  for (std::uint64_t at = 0; at < buffers.bytes; at += longest) {
    const auto reduce_slice = [=, &group] {
      const std::uint64_t bytes = std::min(longest, buffers.bytes - at);
      group.collective([&] {
        for (std::size_t part = 0; part < parts; ++part)
          multiply(group, factor, buffers.in + part * buffers.bytes + at, &scratch[part * bytes], bytes, stream);
      });
      Signature slice = whole;
      slice.width = bytes / size_of(whole.dtype);
      group.run(slice, scratch.data(), buffers.out ? buffers.out + at : nullptr, stream);
    };
    add_step(reduce_slice, is_one_slice);
  }
}

/// What every collective call has.
struct Request {
  std::string_view function;
  ncclComm_t comm;
  ncclStream_t stream;
  const ncclCollConfig_t* config = nullptr;
};

/// Makes a call of which `add` puts the steps into its communicator's batch.
template <class Add>
ncclResult_t in_batch(const Request& request, Add add) {
  return in_group(request.function, [&] {
    Batch& batch = batch_for_collective(request.comm);
    Group& group = batch.handle->group();
    // The event is recorded just ahead of the kernel, as NCCL does where CUDA has no launch completion events.
    if (void* event = request.config ? read_struct(*request.config, "NCCL_COLLCONFIG_INITIALIZER").launchCompletionEvent
                                     : nullptr)
      batch.steps.push_back({[&group, event, stream = request.stream] { group.runtime().record(event, stream); }});
    add(batch, group);
  });
}

ncclResult_t collective(const Request& request, Collective kind, const void* in, void* out, std::size_t count,
                        ncclDataType_t type, ncclRedOp_t op = ncclSum, int root = 0) {
  return in_batch(request, [&, stream = request.stream](Batch& batch, Group& group) {
    constexpr std::array kOps{Op::sum, Op::prod, Op::max, Op::min, Op::avg};
    const bool is_built_in = static_cast<std::size_t>(op) < kOps.size();
    const Signature signature{kind, dtype_for(type), is_built_in ? kOps[op] : Op::sum, 1, count, root};
    const Call buffers = checked_call(signature, in, out, group.rank(), group.size());
    // Now, so that none of the group has run.
    group.runtime().require_reachable("in", buffers.in, stream);
    group.runtime().require_reachable("out", buffers.out, stream);
    if (batch.handle->device.platform == Device::Platform::hip && has_op(kind) && type >= ncclFloat8e4m3)
      cannot("reduce RCCL's fp8, whose encoding depends on the GPU");
    if (is_built_in) return batch.steps.push_back({[=, &group] { group.run(signature, in, out, stream); }, true});

    const PreMulScalar factor = batch.handle->factor_of(op);
    if (factor.dtype != signature.dtype)
      fail("the operator was made for {}, and the call is of {}", name_of(factor.dtype), name_of(signature.dtype));
    add_premultiplied(batch, factor, signature, buffers, stream);
  });
}

/// Checks a transfer that begins `start` elements into its buffer.
Transfer checked_transfer(Group& group, Transfer transfer, std::size_t start, Stream stream) {
  std::byte* const data = checked_message(transfer, group.size()).data;
  transfer.data = data ? data + start * size_of(transfer.dtype) : nullptr;
  group.runtime().require_reachable(transfer.incoming ? "out" : "in", transfer.data, stream);
  return transfer;
}

ncclResult_t message(std::string_view function, Transfer transfer, ncclDataType_t type, ncclComm_t comm,
                     ncclStream_t stream) {
  return in_group(function, [&] {
    Batch& batch = batch_for(Handle::find(comm));
    Transfer& noted = batch.add(transfer, stream);
    transfer.dtype = dtype_for(type);
    noted = checked_transfer(batch.handle->group(), transfer, 0, stream);
  });
}

/// The sends and receives that make up a collective which tutti has no kernel for.
struct Composition {
  void send(const void* in, std::size_t start, std::size_t count, int peer) {
    transfers.push_back(checked_transfer(group, Transfer::send(in, count, dtype, peer), start, stream));
  }
  void recv(void* out, std::size_t start, std::size_t count, int peer) {
    transfers.push_back(checked_transfer(group, Transfer::recv(out, count, dtype, peer), start, stream));
  }

  Group& group;
  DType dtype;
  Stream stream;
  std::vector<Transfer> transfers{};
};

template <class List>
ncclResult_t composed(const Request& request, Collective nearest, ncclDataType_t type, int root, List list) {
  return in_batch(request, [&](Batch& batch, Group& group) {
    const Signature signature{nearest, dtype_for(type), Op::sum, 1, 0, root};
    checked_call(signature, nullptr, nullptr, group.rank(), group.size());
    Composition parts{group, signature.dtype, request.stream};
    list(parts);
    batch.steps.push_back(
        {[signature, parts] { compose(parts.group, signature, parts.transfers, parts.stream); }, true});
  });
}

ncclResult_t gather(const Request& request, const void* in, void* out, std::size_t count, ncclDataType_t type,
                    int root) {
  return composed(request, Collective::reduce, type, root, [&](Composition& parts) {
    parts.send(in, 0, count, root);
    for (int peer = 0; peer < parts.group.size() && parts.group.rank() == root; ++peer)
      parts.recv(out, peer * count, count, peer);
  });
}

ncclResult_t scatter(const Request& request, const void* in, void* out, std::size_t count, ncclDataType_t type,
                     int root) {
  return composed(request, Collective::broadcast, type, root, [&](Composition& parts) {
    parts.recv(out, 0, count, root);
    for (int peer = 0; peer < parts.group.size() && parts.group.rank() == root; ++peer)
      parts.send(in, peer * count, count, peer);
  });
}

}  // namespace
}  // namespace tutti::detail::nccl

using namespace tutti::detail;
using namespace tutti::detail::nccl;

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, const void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return result_of(__func__, [&] {
    PreMulScalar factor{dtype_for(type), &given(static_cast<const std::byte*>(scalar), "scalar"), 0};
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
  return collective({__func__, comm, stream}, Collective::allreduce, in, out, count, type, op);
}
ncclResult_t ncclAllReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config) {
  return collective({__func__, comm, stream, config}, Collective::allreduce, in, out, count, type, op);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::reduce_scatter, in, out, count, type, op);
}
ncclResult_t ncclReduceScatterConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config) {
  return collective({__func__, comm, stream, config}, Collective::reduce_scatter, in, out, count, type, op);
}

ncclResult_t ncclReduce(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::reduce, in, out, count, type, op, root);
}
ncclResult_t ncclReduceConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                              int root, ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config) {
  return collective({__func__, comm, stream, config}, Collective::reduce, in, out, count, type, op, root);
}

ncclResult_t ncclAllGather(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::allgather, in, out, count, type);
}
ncclResult_t ncclAllGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                 ncclStream_t stream, const ncclCollConfig_t* config) {
  return collective({__func__, comm, stream, config}, Collective::allgather, in, out, count, type);
}

ncclResult_t ncclBroadcast(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::broadcast, in, out, count, type, ncclSum, root);
}
ncclResult_t ncclBroadcastConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config) {
  return collective({__func__, comm, stream, config}, Collective::broadcast, in, out, count, type, ncclSum, root);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::alltoall, in, out, count, type);
}
ncclResult_t ncclAlltoAllConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                                ncclStream_t stream, const ncclCollConfig_t* config) {
  return collective({__func__, comm, stream, config}, Collective::alltoall, in, out, count, type);
}

ncclResult_t ncclGather(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        ncclStream_t stream) {
  return gather({__func__, comm, stream}, in, out, count, type, root);
}
ncclResult_t ncclGatherConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                              ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config) {
  return gather({__func__, comm, stream, config}, in, out, count, type, root);
}

ncclResult_t ncclScatter(const void* in, void* out, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         ncclStream_t stream) {
  return scatter({__func__, comm, stream}, in, out, count, type, root);
}
ncclResult_t ncclScatterConfig(const void* in, void* out, std::size_t count, ncclDataType_t type, int root,
                               ncclComm_t comm, ncclStream_t stream, const ncclCollConfig_t* config) {
  return scatter({__func__, comm, stream, config}, in, out, count, type, root);
}

ncclResult_t ncclBcast(void* data, std::size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::broadcast, data, data, count, type, ncclSum, root);
}

ncclResult_t ncclSend(const void* in, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream) {
  return message(__func__, tutti::Transfer::send(in, count, {}, peer), type, comm, stream);
}

ncclResult_t ncclRecv(void* out, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      ncclStream_t stream) {
  return message(__func__, tutti::Transfer::recv(out, count, {}, peer), type, comm, stream);
}

// RCCL's.

ncclResult_t ncclAllToAll(const void* in, void* out, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                          ncclStream_t stream) {
  return collective({__func__, comm, stream}, Collective::alltoall, in, out, count, type);
}

ncclResult_t ncclAllToAllv(const void* in, const std::size_t* in_counts, const std::size_t* in_starts, void* out,
                           const std::size_t* out_counts, const std::size_t* out_starts, ncclDataType_t type,
                           ncclComm_t comm, ncclStream_t stream) {
  return composed({__func__, comm, stream}, Collective::alltoall, type, 0, [&](Composition& parts) {
    if (!in_counts || !in_starts || !out_counts || !out_starts) fail("a list of counts or displacements is null");
    for (int peer = 0; peer < parts.group.size(); ++peer) {
      parts.send(in, in_starts[peer], in_counts[peer], peer);
      parts.recv(out, out_starts[peer], out_counts[peer], peer);
    }
  });
}

ncclResult_t ncclAllReduceWithBias(const void* /*in*/, void* /*out*/, std::size_t /*count*/, ncclDataType_t /*type*/,
                                   ncclRedOp_t /*op*/, ncclComm_t comm, ncclStream_t stream, const void* /*bias*/) {
  return in_batch({__func__, comm, stream}, [](Batch&, Group&) { cannot("add a bias"); });
}
