#include <map>

#include "nccl/world.hpp"

namespace tutti::test {
namespace {

const std::map<DType, ncclDataType_t>& nccl_types() {
  static const std::map<DType, ncclDataType_t> types{
      {DType::i8, ncclInt8},       {DType::u8, ncclUint8},          {DType::i32, ncclInt32},
      {DType::u32, ncclUint32},    {DType::i64, ncclInt64},         {DType::u64, ncclUint64},
      {DType::f16, ncclFloat16},   {DType::f32, ncclFloat32},       {DType::f64, ncclFloat64},
      {DType::bf16, ncclBfloat16}, {DType::f8e4m3, ncclFloat8e4m3}, {DType::f8e5m2, ncclFloat8e5m2}};
  return types;
}

/// As engines make each call.
ncclResult_t invoke(Rank& rank, ncclComm_t comm, const Signature& call, const std::byte* in, std::byte* out) {
  const ncclDataType_t type = nccl_types().at(call.dtype);
  const ncclRedOp_t op = std::array{ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg}[static_cast<int>(call.op)];
  auto* const stream = stream_of(rank);
  const int size = rank.options.size;
  switch (call.collective) {
    case Collective::allreduce:
      return ncclAllReduce(in, out, call.width, type, op, comm, stream);
    case Collective::allgather:
      return ncclAllGather(in, out, call.width, type, comm, stream);
    case Collective::reduce_scatter:
      return ncclReduceScatter(in, out, call.width, type, op, comm, stream);
    case Collective::reduce:
      return ncclReduce(in, out, call.width, type, op, call.root, comm, stream);
    case Collective::broadcast:
      return ncclBroadcast(in, out, call.width, type, call.root, comm, stream);
    case Collective::alltoall:
      return ncclAlltoAll(in, out, call.width, type, comm, stream);
    case Collective::allgatherv:
      ncclGroupStart();
      for (int root = 0; root < size; out += call.counts[root++] * detail::size_of(call.dtype))
        ncclBroadcast(in, out, call.counts[root], type, root, comm, stream);
      return ncclGroupEnd();
    default:
      ncclGroupStart(), ncclGroupStart();
      ncclSend(in, call.width, type, (rank.index() + call.root) % size, comm, stream);
      require(ncclGroupEnd());
      ncclRecv(out, call.width, type, (rank.index() + size - call.root) % size, comm, stream);
      return ncclGroupEnd();
  }
}

TEST_CASE("every collective is exact through the drop-in, in place or not", "[drop-in]") {
  run_world(3, [](Rank& rank, ncclComm_t comm) {
    Script script = random_script(test_seed(), rank, 200, 1 << 17);
    std::erase_if(script, [&](const Step& step) {
      const bool reduces_fp8 =
          has_op(step.call.collective) && (step.call.dtype == DType::f8e4m3 || step.call.dtype == DType::f8e5m2);
      return step.call.rows != 1 || !nccl_types().contains(step.call.dtype) ||
             (reduces_fp8 && rank.options.device.platform == Device::Platform::hip);
    });
    script.push_back({{Collective::send, DType::f32, Op::sum, 1, 300'000, 1}});
    const auto caller = [&](const Signature& call, const std::byte* in, std::byte* out, Stream) {
      require(invoke(rank, comm, call, in, out));
    };
    play(rank, script, caller, [&] { require(state_of(comm)); });
  });
}

TEST_CASE("gather, scatter and RCCL's uneven all-to-all put each part in its place", "[drop-in]") {
  run_world(3, [](Rank& rank, ncclComm_t comm) {
    const int own = rank.index();
    const Buffer<int> buffer{rank, {10 * own + 1, 10 * own + 2, 10 * own + 3, /**/ 0, 0, 0, /**/ 0, /**/ 0, 0, 0, 0}};
    require(ncclGather(buffer.at(0), own == 1 ? buffer.at(3) : nullptr, 1, ncclInt32, 1, comm, stream_of(rank)));
    require(ncclScatter(own == 2 ? buffer.at(0) : nullptr, buffer.at(6), 1, ncclInt32, 2, comm, stream_of(rank)));
    // Each rank r sends its last r elements to rank 0.
    using Sizes = std::array<std::size_t, 3>;
    const Sizes in_counts{static_cast<std::size_t>(own)};
    const Sizes out_counts = own == 0 ? Sizes{0, 1, 2} : Sizes{};
    require(ncclAllToAllv(buffer.at(0), in_counts.data(), Sizes{3U - own}.data(), buffer.at(7), out_counts.data(),
                          Sizes{0, 3, 0}.data(), ncclInt32, comm, stream_of(rank)));
    const std::vector<std::vector<int>> right{{1, 2, 3, 0, 0, 0, 21, 22, 23, 0, 13},
                                              {11, 12, 13, 1, 11, 21, 22, 0, 0, 0, 0},
                                              {21, 22, 23, 0, 0, 0, 23, 0, 0, 0, 0}};
    expect(buffer.read() == right[own], "all parts are right");
  });
}

template <class T>
void check_premultiplied(Rank& rank, ncclComm_t comm, ncclScalarResidence_t residence, std::size_t count) {
  const ncclDataType_t type = nccl_types().at(dtype_of<T>);
  const auto element = [](int value) { return static_cast<T>(static_cast<float>(value)); };
  // The input in two parts, the factor, and room for the three outputs.
  std::vector<T> memory(2 * count + 1 + 5 * count, element(0));
  for (std::size_t index = 0; index < 2 * count; ++index)
    memory[index] = element(static_cast<int>(index % 5) + rank.index());
  const T factor = memory[2 * count] = element(2 + rank.index());
  const Buffer buffer{rank, memory};
  ncclRedOp_t op{};
  require(ncclRedOpCreatePreMulSum(&op, residence == ncclScalarDevice ? buffer.at(2 * count) : &factor, type, residence,
                                   comm));
  rank.meet();
  T* const out = buffer.at(2 * count + 1);
  ncclGroupStart();
  ncclAllReduce(buffer.at(), out, 2 * count, type, op, comm, stream_of(rank));
  ncclReduce(buffer.at(), out + 2 * count, 2 * count, type, op, 1, comm, stream_of(rank));
  ncclReduceScatter(buffer.at(), out + 4 * count, count, type, op, comm, stream_of(rank));
  require(ncclRedOpDestroy(op, comm));
  require(ncclGroupEnd());

  const std::span right = std::span{memory}.subspan(2 * count + 1);
  for (std::size_t index = 0; index < 2 * count; ++index) right[index] = element(5 * static_cast<int>(index % 5) + 3);
  if (rank.index() == 1) std::ranges::copy(right.first(2 * count), &right[2 * count]);
  std::ranges::copy(right.subspan(rank.index() * count, count), &right[4 * count]);
  const std::vector got = buffer.read();
  expect(harness::count_wrong(std::as_bytes(std::span{got}), std::as_bytes(std::span{memory}), 1) == 0,
         "each rank's input counts by its own factor, and is unchanged");
  expect(ncclAllReduce(out, out, 1, type, op, comm, nullptr) == ncclInvalidArgument, "the operator has gone");
}

TEST_CASE("pre-multiplied sums take each rank's own factor, from the host or the device", "[drop-in]") {
  run_world(2, [](Rank& rank, ncclComm_t comm) {
    for (const ncclScalarResidence_t residence : {ncclScalarHostImmediate, ncclScalarDevice}) {
      check_premultiplied<std::int8_t>(rank, comm, residence, 301);
      check_premultiplied<bf16>(rank, comm, residence, 301);
      check_premultiplied<float>(rank, comm, residence, 301);
    }
    check_premultiplied<double>(rank, comm, ncclScalarDevice, 300'001);  // more than one slice
  });
}

TEST_CASE("a refused call says why, and drops its whole group", "[drop-in]") {
  run_world(1, [](Rank& rank, ncclComm_t comm) {
    const auto refuses = [](ncclResult_t result, ncclResult_t expected, std::string_view words) {
      const std::string error = ncclGetLastError(nullptr);
      expect(result == expected && error.find(words) != std::string::npos, fmt::format("{} says {}", error, words));
    };
    const Buffer<int> buffer{rank, {1, 2}};
    ncclGroupStart();
    require(ncclAllReduce(buffer.at(0), buffer.at(1), 1, ncclInt32, ncclSum, comm, stream_of(rank)));
    refuses(ncclBcast(buffer.at(), 1, ncclInt32, 1, comm, nullptr), ncclInvalidArgument, "ncclBcast: root is 1");
    refuses(ncclGroupEnd(), ncclInvalidArgument, "ncclBcast: root is 1");
    expect(buffer.read() == std::vector{1, 2}, "nothing has run");
    refuses(ncclGroupEnd(), ncclInvalidUsage, "no group has been started");
    refuses(ncclSend(buffer.at(), 1, ncclDataType_t{12}, 0, comm, nullptr), ncclInvalidArgument,
            "12 is not one of NCCL's types");
    refuses(ncclAllGather(nullptr, nullptr, 0, ncclInt8, nullptr, nullptr), ncclInvalidArgument,
            "is not an open communicator");
    refuses(ncclDevCommCreate(), ncclInvalidUsage, "cannot serve NCCL's device API");
    ncclComm_t other = comm;
    refuses(ncclCommInitRank(&other, 2, {}, 0), ncclInvalidArgument, "the id is not one of tutti's");
    refuses(ncclCommInitRank(&other, 17, fresh_id(), 0), ncclInvalidArgument, "got rank 0 of 17");
    expect(!other, "it leaves no communicator");
    require(ncclAllReduce(nullptr, nullptr, 0, ncclInt8, ncclSum, comm, stream_of(rank)));
  });
}

TEST_CASE("the host refuses a config's event, and takes a config without one", "[drop-in]") {
  run_world(1, [](Rank& rank, ncclComm_t comm) {
    const Buffer<int> buffer{rank, {1, 2}};
    const auto copy = [&](void* event) {
      const ncclCollConfig_t config{.head = kHeadOf<ncclCollConfig_t>, .launchCompletionEvent = event};
      return ncclScatterConfig(buffer.at(0), buffer.at(1), 1, ncclInt32, 0, comm, stream_of(rank), &config);
    };
    // client.py has a real one, on a GPU.
    if (!on_gpu()) expect(copy(buffer.at()) == ncclInvalidArgument && buffer.read()[1] == 2, "it is refused");
    require(copy(nullptr));
    expect(buffer.read()[1] == 1, "a call without one runs");
  });
}

TEST_CASE("gather and scatter work in place", "[drop-in]") {
  run_world(2, [](Rank& rank, ncclComm_t comm) {
    const int own = rank.index();
    const Buffer<int> buffer{rank, {10 + own, 20 + own, 30 + own, 40 + own}};
    require(ncclGather(buffer.at(own), buffer.at(0), 1, ncclInt32, 1, comm, stream_of(rank)));
    require(ncclScatter(buffer.at(2), buffer.at(2 + own), 1, ncclInt32, 0, comm, stream_of(rank)));
    expect(buffer.read() == (own == 0 ? std::vector{10, 20, 30, 40} : std::vector{10, 21, 31, 40}), "all is in place");
  });
}

}  // namespace
}  // namespace tutti::test
