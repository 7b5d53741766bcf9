#include <sys/socket.h>

#include "support/script.hpp"
#include "support/variables.hpp"
#include "tutti/tutti.h"

namespace tutti::test {
namespace {

using Handle = std::unique_ptr<tutti_comm, decltype(&tutti_comm_destroy)>;

constexpr bool is(int number, auto enumerator) { return number == static_cast<int>(enumerator); }
static_assert(is(TUTTI_I8, DType::i8) && is(TUTTI_U8, DType::u8) && is(TUTTI_I16, DType::i16) &&
              is(TUTTI_U16, DType::u16) && is(TUTTI_I32, DType::i32) && is(TUTTI_U32, DType::u32) &&
              is(TUTTI_I64, DType::i64) && is(TUTTI_U64, DType::u64) && is(TUTTI_F8E4M3, DType::f8e4m3) &&
              is(TUTTI_F8E5M2, DType::f8e5m2) && is(TUTTI_F16, DType::f16) && is(TUTTI_BF16, DType::bf16) &&
              is(TUTTI_F32, DType::f32) && is(TUTTI_F64, DType::f64));
static_assert(is(TUTTI_SUM, Op::sum) && is(TUTTI_PROD, Op::prod) && is(TUTTI_MIN, Op::min) && is(TUTTI_MAX, Op::max) &&
              is(TUTTI_AVG, Op::avg));
static_assert(is(TUTTI_LOG_ERROR, LogLevel::error) && is(TUTTI_LOG_WARN, LogLevel::warn) &&
              is(TUTTI_LOG_INFO, LogLevel::info));

void require_ok(tutti_status status) {
  if (status != TUTTI_OK) throw Error(tutti_last_error());
}

void expect_status(tutti_status status, tutti_status expected, std::string_view words) {
  const std::string_view error = tutti_last_error();
  expect(status == expected && error.find(words) != std::string::npos,
         fmt::format("status {} with {:?} is {} with {:?}", status, error, expected, words));
}

tutti_options options_of(const Rank& rank) {
  tutti_options options{};
  options.struct_size = sizeof options;
  options.rank = rank.index(), options.size = rank.options.size, options.address = rank.options.address.c_str();
  return options;
}

Handle create(const tutti_options& options) {
  tutti_comm* comm = nullptr;
  require_ok(tutti_comm_create(&comm, &options));
  return {comm, tutti_comm_destroy};
}

tutti_status shift(tutti_comm* comm, const Signature& call, const void* in, void* out, void* stream) {
  const auto dtype = static_cast<tutti_dtype>(call.dtype);
  const auto further = [&](int by) { return (tutti_rank(comm) + by) % tutti_size(comm); };
  const tutti_transfer group[] = {{const_cast<void*>(in), call.width, dtype, further(call.root), 0},
                                  {out, call.width, dtype, further(tutti_size(comm) - call.root), 1}};
  return tutti_send_recv(comm, group, 2, stream);
}

tutti_status normalize(tutti_comm* comm, const Signature& call, const std::byte* in, std::byte* out, void* stream) {
  const auto dtype = static_cast<tutti_dtype>(call.dtype);
  const std::size_t count = call.rows * call.width;
  const std::size_t bytes = count * detail::size_of(call.dtype);
  // It is short enough to wait in the rings.
  require_ok(tutti_send(comm, in + bytes, count, dtype, tutti_rank(comm), stream));
  require_ok(tutti_recv(comm, out + bytes, count, dtype, tutti_rank(comm), stream));
  const auto [eps, unit_offset] = harness::norm_of(call);
  return tutti_allreduce_rmsnorm(comm, in, out, out + bytes, in + 2 * bytes, call.rows, call.width, dtype, eps,
                                 unit_offset, stream);
}

tutti_status invoke(tutti_comm* comm, const Signature& call, const void* in, void* out, void* stream) {
  const auto dtype = static_cast<tutti_dtype>(call.dtype);
  const auto op = static_cast<tutti_op>(call.op);
  switch (call.collective) {
    case Collective::allreduce:
      return tutti_allreduce(comm, in, out, call.width, dtype, op, stream);
    case Collective::allgather:
      return call.rows == 1 ? tutti_allgather(comm, in, out, call.width, dtype, stream)
                            : tutti_allgather_last_dim(comm, in, out, call.rows, call.width, dtype, stream);
    case Collective::allgatherv:
      return tutti_allgatherv(comm, in, out, call.counts.data(), dtype, stream);
    case Collective::reduce_scatter:
      return tutti_reduce_scatter(comm, in, out, call.width, dtype, op, stream);
    case Collective::reduce:
      return tutti_reduce(comm, in, out, call.width, dtype, op, call.root, stream);
    case Collective::broadcast:
      return tutti_broadcast(comm, in, out, call.width, dtype, call.root, stream);
    case Collective::alltoall:
      return tutti_alltoall(comm, in, out, call.width, dtype, stream);
    case Collective::send:
      return shift(comm, call, in, out, stream);
    case Collective::allreduce_rmsnorm:
      return normalize(comm, call, static_cast<const std::byte*>(in), static_cast<std::byte*>(out), stream);
    case Collective::argmax:
      return tutti_argmax(comm, in, static_cast<std::int64_t*>(out), call.rows, call.width, dtype, stream);
    default:
      return tutti_barrier(comm, stream);
  }
}

TEST_CASE("every collective is exact through the C interface", "[c]") {
  run_ranks(3, [](Rank& rank) {
    const Handle comm = create(options_of(rank));
    expect(tutti_rank(comm.get()) == rank.index() && tutti_size(comm.get()) == 3, "it knows its place");
    Script script = random_script(test_seed(), rank, 100, 1 << 16);
    script.push_back({{Collective::barrier}});
    const auto caller = [&](const Signature& call, const std::byte* in, std::byte* out, Stream stream) {
      require_ok(invoke(comm.get(), call, in, out, stream.handle()));
    };
    play(rank, script, caller, [&] { require_ok(tutti_check(comm.get())); });
  });
}

TEST_CASE("a split through the C interface gives its members a communicator, and the others null", "[c]") {
  run_ranks(3, [](Rank& rank) {
    const Handle comm = create(options_of(rank));
    tutti_comm* made = comm.get();
    require_ok(tutti_comm_split(comm.get(), rank.index() == 1 ? -1 : 7, -rank.index(), &made));
    const Handle pair{made, tutti_comm_destroy};
    expect(tutti_rank(made) == std::array{1, -1, 0}[rank.index()], "it has its place");
    rank.meet();
  });
}

TEST_CASE("a message that goes by its bytes is packed as its sender's type, whatever the receiver names", "[c]") {
  const tutti_dtype received_as = GENERATE(as<tutti_dtype>{}, TUTTI_U8, TUTTI_F32);
  run_ranks(2, [&](Rank& rank) {
    const char* const settings[] = {"packing=on", "transport=tcp", "device=host", nullptr};
    tutti_options options = options_of(rank);
    options.settings = settings;
    const Handle comm = create(options);
    std::vector<bf16> sent(100'000);
    std::ranges::generate(sent, [n = 0]() mutable { return bf16{static_cast<float>(1 + n++ % 100)}; });
    std::vector<bf16> received(sent.size());
    const std::size_t bytes = std::span{sent}.size_bytes();
    const int peer = 1 - rank.index();
    const tutti_transfer group[]{{sent.data(), sent.size(), TUTTI_BF16, peer, 0},
                                 {received.data(), received_as == TUTTI_U8 ? bytes : bytes / 4, received_as, peer, 1}};
    require_ok(tutti_send_recv_bytes(comm.get(), group, 2, nullptr));
    require_ok(tutti_barrier(comm.get(), nullptr));
    expect(std::ranges::equal(std::as_bytes(std::span{sent}), std::as_bytes(std::span{received})), "it is exact");
    const tutti_path_stats* stats = nullptr;
    std::size_t paths = 0;
    require_ok(tutti_stats(comm.get(), &stats, &paths));
    expect(paths == 1 && stats->bytes_given > bytes && stats->bytes < bytes * 4 / 5, "it was packed");
  });
}

TEST_CASE("a status tells a refused call from a failed communicator", "[c]") {
  std::array<std::string, 2> logs;
  run_ranks(2, [&](Rank& rank) {
    tutti_options options = options_of(rank);
    options.device = " Host\r", options.user = &logs[rank.index()];
    options.logger = [](void* user, tutti_log_level level, const char* line, std::size_t length) {
      if (level == TUTTI_LOG_ERROR) static_cast<std::string*>(user)->append(line, length);
    };
    const Handle owner = create(options);
    tutti_comm* const comm = owner.get();
    float value = 1;
    expect_status(tutti_allreduce(comm, &value, &value, 1, 256, TUTTI_SUM, nullptr), TUTTI_REFUSED, "dtype is 256");
    expect_status(tutti_allreduce(comm, &value, &value, 1, TUTTI_F32, -1, nullptr), TUTTI_REFUSED, "op is -1");
    expect_status(tutti_allgatherv(comm, &value, &value, nullptr, TUTTI_F32, nullptr), TUTTI_REFUSED, "got 0 counts");
    expect_status(tutti_set_timeout(comm, -1), TUTTI_REFUSED, "timeout");
    expect_status(tutti_barrier(nullptr, nullptr), TUTTI_REFUSED, "comm is null");
    require_ok(tutti_allreduce(comm, &value, &value, 1, TUTTI_F32, TUTTI_SUM, nullptr));
    expect(value == 2, "the communicator still works");

    rank.meet();
    if (rank.index() == 1) tutti_abort(comm);
    expect_status(tutti_barrier(comm, nullptr), TUTTI_FAILED, "rank 1 aborted the communicator");
    expect_status(tutti_check(comm), TUTTI_FAILED, "rank 1 aborted the communicator");
  });
  CHECK_THAT(logs[0], says("rank 1 aborted the communicator"));
}

TEST_CASE("a call that the C interface refuses on one rank is not replaced by the next", "[c]") {
  using Refusal = std::function<void(tutti_comm*)>;
  float value = 1;
  const Refusal refusals[] = {
      [&](tutti_comm* comm) { tutti_allreduce(comm, &value, &value, 1, 256, -1, nullptr); },
      [&](tutti_comm* comm) { tutti_reduce(comm, &value, &value, 1, TUTTI_F32, -1, 0, nullptr); },
      [&](tutti_comm* comm) { tutti_gather(comm, &value, nullptr, 1, TUTTI_F32, 0, nullptr); },
      [&](tutti_comm* comm) { tutti_scatter(comm, &value, &value, 1, TUTTI_F32, 2, nullptr); },
      [&](tutti_comm* comm) { tutti_alltoallv(comm, &value, &value, nullptr, nullptr, TUTTI_F32, nullptr); },
      [&](tutti_comm* comm) { tutti_comm_split(comm, 0, 0, nullptr); }};
  run_ranks(2, [&](Rank& rank) {
    tutti_options options = options_of(rank);
    options.device = "host";
    const Handle owner = create(options);
    tutti_comm* const comm = owner.get();
    for (const Refusal& refuse : refusals) {
      rank.index() == 0 ? refuse(comm) : tutti_refuse_collective(comm);
      require_ok(tutti_barrier(comm, nullptr));
    }
    if (rank.index() == 0) {
      expect_status(tutti_send(comm, &value, 1, -1, 1, nullptr), TUTTI_REFUSED, "dtype is -1");
      require_ok(tutti_send(comm, &value, 1, TUTTI_F32, 1, nullptr));
    } else {
      float heard = 0;
      tutti_refuse_transfer(comm, 0, 1);
      require_ok(tutti_recv(comm, &heard, 1, TUTTI_F32, 0, nullptr));
    }
    rank.meet();
    if (rank.index() == 0) refusals[0](comm);
    expect_status(tutti_barrier(comm, nullptr), TUTTI_FAILED, "refused");
  });
}

TEST_CASE("settings come by name, the log through a socket, and a close has a status", "[c]") {
  run_ranks(2, [&](Rank& rank) {
    std::array<int, 2> ends{};
    expect(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) == 0, "there is a socket");
    const char* const settings[] = {" Transport = TCP", "log=info", "device=host", nullptr};
    tutti_options options = options_of(rank);
    options.settings = settings, options.log_socket = ends[1];
    const Handle comm = create(options);

    std::array<char, 1024> line{};
    expect(recv(ends[0], line.data(), line.size() - 1, MSG_DONTWAIT) > 0 && line[0] == TUTTI_LOG_INFO &&
               std::string_view{&line[1]}.starts_with("tutti["),
           "a line of the log has come");
    const tutti_path* paths = nullptr;
    std::size_t count = 0;
    require_ok(tutti_describe(comm.get(), &paths, &count));
    expect(count == 1 && paths->peer == 1 - rank.index() && std::string_view{paths->kind} == "tcp", "it uses TCP");

    require_ok(tutti_barrier(comm.get(), nullptr));
    require_ok(tutti_comm_close(comm.get()));
    expect_status(tutti_barrier(comm.get(), nullptr), TUTTI_FAILED, "the communicator is closed");
    require_ok(tutti_comm_close(comm.get()));
    for (const int end : ends) close(end);
  });
}

TEST_CASE("the callback ends a set-up and a call that have no time limit", "[c]") {
  run_ranks(2, [&](Rank& rank) {
    const char* const settings[] = {"timeout=0", "device=host", nullptr};
    bool interrupts = true;
    tutti_options options = options_of(rank);
    options.settings = settings, options.user = &interrupts;
    options.interrupted = [](void* user) -> int { return *static_cast<bool*>(user); };
    if (tutti_comm* none = nullptr; rank.index() == 1)
      expect_status(tutti_comm_create(&none, &options), TUTTI_FAILED, "the set-up was aborted");
    rank.meet();

    interrupts = false;
    const Handle comm = create(options);
    rank.meet();
    interrupts = true;
    if (rank.index() == 1) expect_status(tutti_barrier(comm.get(), nullptr), TUTTI_FAILED, "rank 1 aborted");
    rank.meet();
  });
}

TEST_CASE("options may come from a later release, unless they use what is new", "[c]") {
  struct Later {
    tutti_options options;
    std::size_t more;
  };
  Later later{};
  later.options.struct_size = sizeof later, later.options.size = 1, later.options.device = "host";
  CHECK(tutti_size(create(later.options).get()) == 1);
  later.more = 1;
  CHECK_THAT(error_of([&] { create(later.options); }),
             says("has a member set that tutti " TUTTI_VERSION " does not know"));
  // What follows the first release's members is not the caller's.
  later.options.struct_size = offsetof(tutti_options, settings);
  later.options.settings = reinterpret_cast<const char* const*>(&later);
  CHECK(tutti_size(create(later.options).get()) == 1);
}

TEST_CASE("options replace variables that would be refused", "[c]") {
  const Variables larger_job{{"RANK", "20"}, {"WORLD_SIZE", "32"}, {"MASTER_ADDR", "a:1"}, {"TUTTI_DEVICE", "gpu"}};
  tutti_options options{};
  options.struct_size = sizeof options;
  CHECK_THAT(with_only(larger_job, [&] { return error_of([&] { create(options); }); }), says("WORLD_SIZE"));
  options.size = 1, options.address = "127.0.0.1:1", options.device = "host";
  CHECK(with_only(larger_job, [&] { return tutti_size(create(options).get()); }) == 1);
}

TEST_CASE("bad options make no communicator, and name the cause", "[c]") {
  const auto error_with = [](const std::function<void(tutti_options&)>& spoil) {
    tutti_options options{};
    options.struct_size = sizeof options;
    spoil(options);
    auto* comm = reinterpret_cast<tutti_comm*>(&options);
    CHECK(tutti_comm_create(&comm, &options) == TUTTI_FAILED);
    CHECK(comm == nullptr);
    return std::string{tutti_last_error()};
  };
  CHECK_THAT(error_with([](tutti_options& o) { o.struct_size = 0; }), says("struct_size is 0"));
  CHECK_THAT(error_with([](tutti_options& o) { o.rank = 1; }), says("rank is 1, but size is not set"));
  CHECK_THAT(error_with([](tutti_options& o) { o.device = "gpu"; }), says("device is \"gpu\"; expected host"));
  const auto broken_allgather = [](tutti_options& o) {
    o.size = 2, o.allgather = [](void*, const void*, void*, std::size_t) { return 7; };
  };
  CHECK_THAT(error_with(broken_allgather), says("the engine's allgather returned 7"));
  CHECK(tutti_comm_create(nullptr, nullptr) == TUTTI_FAILED);
}

}  // namespace
}  // namespace tutti::test
