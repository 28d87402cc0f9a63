#include <lockstep/autograd/engine.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/distributed/ddp/device_count.hpp>

namespace lockstep::detail {

bool backward_without_reading(const Tensor& loss, const Tensor& count, const Reducer& exchange) {
  if (GraphCapture::current() == nullptr || count.device().is_cpu() || !needs_grad(&loss) ||
      !exchange.is_between_steps())
    return false;
  // A plain backward weighs the ranks alike, so the loss is first scaled by how this rank's count
  // compares with the average.
  const Tensor own = count.detach().reshape({}).to(DType::Float64);
  const Tensor average = own.clone();
  exchange.world.all_reduce(average, dist::ReduceOp::Avg);
  const Tensor has_items = own > 0;
  const Tensor seed = where(has_items, own / average, 0).to(loss.dtype()).reshape(loss.shape());
  run_backward(node_of(impl_of("backward", loss)), array_of("backward", seed),
               {.has_items = array_of("backward", has_items)});
  return true;
}

}  // namespace lockstep::detail
