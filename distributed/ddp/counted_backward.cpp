#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/distributed/ddp/counted_backward.hpp>

namespace lockstep::detail {

CountedBackward::CountedBackward(const Tensor& loss, double count) : count_(count) {
  if (count > 0) return;
  has_items_ = full({}, false, {DType::Bool, loss.device()});
  find_nodes_after_collectives(loss);
}

CountedBackward::CountedBackward(const Tensor& loss, Tensor has_items)
    : has_items_(std::move(has_items)) {
  find_nodes_after_collectives(loss);
}

std::optional<double> CountedBackward::count_of(const BackwardPolicy* policy) {
  const auto* counted = dynamic_cast<const CountedBackward*>(policy);
  return counted != nullptr ? counted->count_ : std::nullopt;
}

void CountedBackward::find_nodes_after_collectives(const Tensor& loss) {
  std::unordered_set<const Node*> before;
  std::vector<std::pair<const Node*, bool>> stack{{node_of(impl_of(kDdp, loss)).get(), false}};
  while (!stack.empty()) {
    const auto [node, is_after] = stack.back();
    stack.pop_back();
    if (node == nullptr || !(is_after ? after_collective_ : before).insert(node).second) continue;
    for (const auto& input : node->inputs)
      stack.emplace_back(input.get(), is_after || node->communicates);
  }
}

bool CountedBackward::filter(const Node& node, Tensor& grad) {
  if (node.leaf) note_summed_gradient(node, count_.value_or(0));
  // After a collective's backward, the gradient holds other ranks' terms. It must not be zeroed,
  // even if this rank has no items.
  if (!has_items_.defined() || after_collective_.contains(&node)) return true;
  // Without collectives it is enough to zero the leaves' gradients. With them, a NaN from any node
  // could get mixed with those terms, so every node's gradient is zeroed.
  if (node.leaf || !after_collective_.empty()) grad = where(has_items_.to(grad.device()), grad, 0);
  // A rank that is known to have no items does not count as having used a parameter.
  return !(count_ && node.leaf && node.leaf->observer != nullptr);
}

bool try_backward_with_count_on_gpu(const Tensor& loss, const Tensor& count,
                                    const Reducer& reducer) {
  if (GraphCapture::current() == nullptr || count.device().is_cpu() || !needs_grad(&loss) ||
      !reducer.is_between_steps())
    return false;
  // A pass without a count is divided by the number of ranks. So the seed is this rank's count over
  // the average count, and the two together give this rank's count over the total.
  const Tensor own = count.detach().reshape({}).to(DType::Float64);
  const Tensor average = own.clone();
  reducer.world.all_reduce(average, dist::ReduceOp::Avg);
  const Tensor has_items = own > 0;
  CountedBackward policy(loss, has_items);
  run_backward(loss, where(has_items, own / average, 0).to(loss.dtype()).reshape(loss.shape()),
               {.policy = &policy});
  return true;
}

}  // namespace lockstep::detail
