#include <fmt/core.h>

#include "bench/contender.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace tutti::bench {
namespace {

class Tutti final : public Contender {
 public:
  Tutti(int ranks, Algorithm algorithm, int blocks) : comms_(static_cast<std::size_t>(ranks)) {
    const harness::ReservedPort port;
    harness::throw_any(harness::run_threads(ranks, [&](int rank, const harness::Meet&) {
      comms_[rank] =
          std::make_unique<Communicator>(Options{.rank = rank,
                                                 .size = ranks,
                                                 .address = port.address(),
                                                 .device = Device::cuda(0),
                                                 .transport = Transport::verbs,
                                                 .hca = fmt::format("node{}_", rank),
                                                 .timeout = std::chrono::seconds{10},
                                                 .on_failure = OnFailure::exit,
                                                 .log = Options::from_env().log,
                                                 .algorithm = algorithm,
                                                 .blocks = blocks,
                                                 .order = algorithm == Algorithm::ring ? Order::any : Order::fixed});
    }));
  }

  void allreduce(int rank, const std::byte* in, std::byte* out, std::size_t bytes, cudaStream_t stream) override {
    comms_[rank]->allreduce(in, out, bytes / sizeof(bf16), DType::bf16, stream);
  }

  void allgather(int rank, const std::byte* in, std::byte* out, std::size_t rows, std::size_t row_bytes,
                 cudaStream_t stream) override {
    comms_[rank]->allgather_last_dim(in, out, rows, row_bytes / sizeof(bf16), DType::bf16, stream);
  }

 private:
  std::vector<std::unique_ptr<Communicator>> comms_;
};

}  // namespace

std::unique_ptr<Contender> make_tutti(int ranks, Algorithm algorithm, int blocks) {
  return std::make_unique<Tutti>(ranks, algorithm, blocks);
}

}  // namespace tutti::bench
