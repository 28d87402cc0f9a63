#include <utility>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/count.hpp>

namespace lockstep::detail {

Count Count::of(const Tensor& value) {
  if (value.device().is_cpu()) return {value.item()};
  return {1, wrap(array_of("backward", value)).reshape({}).to(DType::Float64)};
}

Tensor Count::to_tensor(Device device) const {
  return on_gpu.defined() ? on_gpu.to(device) : full({}, on_host, {DType::Float64, device});
}

void GpuCount::add(const Count& count) {
  if (!count.on_gpu.defined()) return;
  if (!total_.defined()) total_ = zeros_like(count.on_gpu);
  if (std::exchange(is_empty_, false)) total_.zero_();
  total_ += count.on_gpu - count.on_host;
}

void GpuCount::all_reduce(const dist::ProcessGroup& world) {
  if (is_empty_) add({0, zeros({}, {DType::Float64, world.device()})});
  sum_in_place(total_, "the counts on the GPUs", world);
}

void GpuCount::divide(const Array& values, double on_host, int so_far) const {
  const Tensor whole = total_ + on_host;
  // If no rank had any items, the values are 0, and must not become NaN.
  wrap(values) /= where(whole > 0, whole / so_far, 1).to(values.device(), widened(values.dtype()));
}

}  // namespace lockstep::detail
