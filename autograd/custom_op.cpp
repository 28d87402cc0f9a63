#include <mutex>
#include <set>

#include <lockstep/autograd/custom_op.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/input_check.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Returns a copy of `name` that is never freed, because nodes keep an op's name as a plain
/// pointer.
const char* intern(const std::string& name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names->insert(name).first->c_str();
}

/// Calls the user's forward, and checks that its result needs no gradients but those of `inputs`.
Tensor run_user_forward(const char* op, const OpForward& forward, const std::vector<Tensor>& inputs,
                        OpContext& context) {
  if (!is_grad_enabled()) return forward(context);
  const NoGradGuard no_grad;
  InputCheck check(inputs);
  Tensor result = forward(context);
  if (is_floating_point(array_of(op, result).dtype())) check.require_complete(op, result);
  return result;
}

/// Calls the user's backward, and checks and gives the gradients that it returns.
void run_user_backward(const char* op, const OpBackward& backward, std::size_t inputs,
                       std::size_t saved, BackwardStep& step) {
  // The values that the user saved have no history, so a second derivative would lack terms.
  if (is_grad_enabled()) fail("[backward] the backward of {} cannot be differentiated again", op);
  OpContext context;
  for (std::size_t i = 0; i < saved; ++i) context.saved.push_back(step.saved(i));
  for (std::size_t i = 0; i < inputs; ++i) context.needs_input_grad.push_back(step.wants(i));
  // The user's code may write to the gradient, so it must not be one that another node shares.
  const Tensor& grad = step.grad();
  const std::vector<Tensor> gradients =
      backward(context, is_sole_owner(grad) ? grad : grad.clone());
  if (gradients.size() != inputs)
    fail("[{}] backward returned {} gradients for {} inputs", op, gradients.size(), inputs);
  for (std::size_t i = 0; i < inputs; ++i) {
    if (!step.wants(i)) continue;
    const Shape& shape = step.input_shape(i);
    if (!gradients[i].defined()) {
      step.give(i, zeros(shape, {grad.dtype(), grad.device()}));
    } else if (broadcasts_to(shape, gradients[i].shape())) {
      step.give(i, gradients[i].detach());
    } else {
      fail("[{}] backward returned shape {} for input {}, of shape {}", op, gradients[i].shape(), i,
           shape);
    }
  }
}

}  // namespace

Tensor custom_op(const std::string& name, const std::vector<Tensor>& inputs,
                 const OpForward& forward, OpBackward backward) {
  const char* op = intern(name);
  OpContext context;
  std::vector<const Tensor*> pointers;
  for (const Tensor& input : inputs) {
    pointers.push_back(&input);
    context.needs_input_grad.push_back(needs_grad(&input));
  }
  const Tensor value = run_user_forward(op, forward, inputs, context);
  Array result = array_of(op, value);
  const auto shares_memory = [&](const Tensor& input) {
    return input.defined() && &array_of(op, input).storage() == &result.storage();
  };
  if (std::ranges::any_of(inputs, shares_memory)) result = kernels::clone(result);

  const Array nothing;
  std::vector<ToSave> saved;
  saved.reserve(context.saved.size());
  for (const Tensor& tensor : context.saved)
    saved.emplace_back(tensor.defined() ? array_of(op, tensor) : nothing);
  Tensor output = record(
      op, result, pointers, saved,
      std::bind_front(run_user_backward, op, std::move(backward), inputs.size(), saved.size()));
  return with_placement(std::move(output), placement_of(value));
}

}  // namespace lockstep
