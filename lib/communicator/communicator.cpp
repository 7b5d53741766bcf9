#include "tutti/communicator.hpp"

#include "lib/communicator/arguments.hpp"
#include "lib/communicator/device_api.hpp"
#include "lib/communicator/group.hpp"
#include "lib/communicator/transfers.hpp"
#include "lib/communicator/user_reports.hpp"

namespace tutti {

Communicator::Communicator(const Options& options) : group_(detail::Group::create(options)) {}
Communicator::~Communicator() = default;
Communicator::Communicator(Communicator&& other) noexcept = default;
Communicator& Communicator::operator=(Communicator&& other) noexcept = default;

detail::Group& Communicator::group() const {
  if (!group_) throw Error("this communicator has been moved from");
  if (group_->is_inherited()) throw Error(detail::kInherited);
  return *group_;
}

int Communicator::rank() const { return group().rank(); }
int Communicator::size() const { return group().size(); }
void Communicator::check() const { group().check(); }

void Communicator::set_timeout(std::chrono::duration<double> timeout) { group().set_timeout(timeout); }
std::vector<PathInfo> Communicator::describe() const { return group().paths().describe(); }
std::vector<PathStats> Communicator::stats() const { return group().paths().stats(); }

void Communicator::abort() noexcept {
  if (group_ && !group_->is_inherited()) group_->abort();
}

void Communicator::close() { group().close(); }

void Communicator::allreduce(const void* in, void* out, std::size_t count, DType dtype, Op op, Stream stream) {
  group().run({detail::Collective::allreduce, dtype, op, 1, count}, in, out, stream);
}

void Communicator::allgather_last_dim(const void* in, void* out, std::size_t rows, std::size_t width, DType dtype,
                                      Stream stream) {
  group().run({detail::Collective::allgather, dtype, Op::sum, rows, width}, in, out, stream);
}

void Communicator::allgatherv(const void* in, void* out, std::span<const std::size_t> counts, DType dtype,
                              Stream stream) {
  group().run({.collective = detail::Collective::allgatherv, .dtype = dtype, .counts = counts}, in, out, stream);
}

void Communicator::reduce_scatter(const void* in, void* out, std::size_t count, DType dtype, Op op, Stream stream) {
  group().run({detail::Collective::reduce_scatter, dtype, op, 1, count}, in, out, stream);
}

void Communicator::reduce(const void* in, void* out, std::size_t count, DType dtype, Op op, int root, Stream stream) {
  group().run({detail::Collective::reduce, dtype, op, 1, count, root}, in, out, stream);
}

void Communicator::broadcast(const void* in, void* out, std::size_t count, DType dtype, int root, Stream stream) {
  group().run({detail::Collective::broadcast, dtype, Op::sum, 1, count, root}, in, out, stream);
}

void Communicator::alltoall(const void* in, void* out, std::size_t count, DType dtype, Stream stream) {
  group().run({detail::Collective::alltoall, dtype, Op::sum, 1, count}, in, out, stream);
}

void Communicator::barrier(Stream stream) { group().run({detail::Collective::barrier}, nullptr, nullptr, stream); }

void Communicator::allreduce_rmsnorm(const void* in, void* out, void* residual, const void* weight, std::size_t rows,
                                     std::size_t width, DType dtype, RmsNorm norm, Stream stream) {
  group().collective([&] {
    const detail::Signature signature{detail::Collective::allreduce_rmsnorm, dtype, Op::sum, rows, width};
    detail::NormCall call = checked_norm(signature, in, out, residual, weight, norm, size());
    group().runtime().require_reachable("residual", call.residual, stream);
    group().runtime().require_reachable("weight", call.weight, stream);
    const std::size_t kernel = group().plan(signature, call);
    group().start(kernel, call, stream);
    if (!detail::is_fused_norm(detail::kernel_at(kernel))) {
      call.chunking = detail::Planner::cut_rows(call.bytes, call.row_bytes);
      group().start(table_index(detail::Kernel::norm, dtype), detail::LocalNormCall{call}, stream);
    }
    group().finish();
  });
}

void detail::run_user_kernel(Communicator& comm, const UserKernels& kernels, Call& call, const void* in, void* out,
                             std::size_t rows, std::size_t width, DType dtype, Stream stream) {
  Group& group = Access::group_of(comm);
  group.collective([&] {
    if (kernels.abi != kDeviceAbi) fail("allreduce_then {}", describe_other_abi(kernels.abi));
    if (const auto platform = group.options().device.platform; platform != kernels.platform)
      fail("allreduce_then was compiled for {}, but the communicator is on {}; expected the same",
           name_of(kernels.platform), name_of(platform));
    const Signature signature{Collective::allreduce_then, dtype, Op::sum, rows, width};
    call = checked_call(signature, in, out, group.rank(), group.size());
    const std::size_t kernel = group.plan(signature, call);
    group.launch(kernel, call, stream, kernel_at(kernel) == Kernel::two_shot ? kernels.two_shot : kernels.one_shot);
  });
}

void Communicator::argmax(const void* in, std::int64_t* out, std::size_t rows, std::size_t width, DType dtype,
                          Stream stream) {
  group().run({detail::Collective::argmax, dtype, Op::sum, rows, width}, in, out, stream);
}

void Communicator::send_recv(std::span<const Transfer> transfers, Stream stream) {
  detail::send_recv(group(), transfers, stream);
}

std::optional<Communicator> Communicator::split(int color, int key) {
  std::shared_ptr group = this->group().split(color, key);
  return group ? std::optional{Communicator{std::move(group)}} : std::nullopt;
}

Contexts Communicator::make_contexts(const Requirements& requirements) {
  return group().device_api().make_contexts(requirements);
}

Window Communicator::make_window(std::size_t bytes, Memory memory) {
  auto [resource, host] = group().device_api().make_window(bytes, memory);
  return {std::move(resource), host};
}

}  // namespace tutti
