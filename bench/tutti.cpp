#include <fmt/core.h>

#include <array>

#include "bench/contender.hpp"
#include "tools/harness/threads.hpp"
#include "tutti/tutti.hpp"

namespace tutti::bench {
namespace {

class Tutti final : public Contender {
 public:
  Tutti(int ranks, Algorithm algorithm, int blocks, Packing packing)
      : comms_(static_cast<std::size_t>(ranks)), may_round_(algorithm == Algorithm::ring) {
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
                                                 .order = algorithm == Algorithm::ring ? Order::any : Order::fixed,
                                                 .packing = packing});
    }));
  }

  void call(int rank, const Job& job, const std::byte* in, std::byte* out, cudaStream_t stream) override {
    Communicator& comm = *comms_[rank];
    const int size = comm.size();
    switch (job.collective) {
      case Collective::allreduce:
        return comm.allreduce(in, out, job.count, DType::bf16, stream);
      case Collective::reduce_scatter:
        return comm.reduce_scatter(in, out, job.count, DType::bf16, Op::sum, stream);
      case Collective::allgather:
        return comm.allgather_last_dim(in, out, job.rows, job.count / job.rows, DType::bf16, stream);
      case Collective::alltoall:
        return comm.alltoall(in, out, job.count, DType::bf16, stream);
      case Collective::broadcast:
        return comm.broadcast(in, out, job.count, DType::bf16, 0, stream);
      default:
        return comm.send_recv(std::array{Transfer::send(in, job.count, DType::bf16, (rank + 1) % size),
                                         Transfer::recv(out, job.count, DType::bf16, (rank + size - 1) % size)},
                              stream);
    }
  }
  bool may_round() const override { return may_round_; }

 private:
  std::vector<std::unique_ptr<Communicator>> comms_;
  bool may_round_;
};

}  // namespace

std::unique_ptr<Contender> make_tutti(int ranks, Algorithm algorithm, int blocks, Packing packing) {
  return std::make_unique<Tutti>(ranks, algorithm, blocks, packing);
}

}  // namespace tutti::bench
