#include <mutex>
#include <set>

#include <lockstep/autograd/custom_op.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

namespace {

/// Nodes and storages keep an op's name as a plain pointer.
const char* kept_for_good(const std::string& name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return names->insert(name).first->c_str();
}

/// The user's code may write to what it is given.
Array unshared(const Array& array) {
  return array.owns_storage_alone() ? array : kernels::clone(array);
}

}  // namespace

Tensor custom_op(const std::string& name, const std::vector<Tensor>& inputs,
                 const OpForward& forward, OpBackward backward) {
  const char* op = kept_for_good(name);
  OpContext context;
  std::vector<const Tensor*> pointers;
  for (const Tensor& input : inputs) {
    pointers.push_back(&input);
    context.needs_input_grad.push_back(needs_grad(&input));
  }
  Array result;
  {
    const NoGradGuard no_grad;
    result = array_of(op, forward(context));
  }
  const auto shares_memory = [&](const Tensor& input) {
    return input.defined() && &array_of(op, input).storage() == &result.storage();
  };
  if (std::ranges::any_of(inputs, shares_memory)) result = kernels::clone(result);

  Tensor output = record(
      op, result, pointers, {},
      [op, backward = std::move(backward), count = inputs.size(),
       saved = context.saved.size()](BackwardStep& step) {
        OpContext kept;
        for (std::size_t i = 0; i < saved; ++i)
          kept.saved.push_back(step.saved(i).defined() ? wrap(step.saved(i)) : Tensor());
        for (std::size_t i = 0; i < count; ++i) kept.needs_input_grad.push_back(step.wants(i));
        const std::vector<Tensor> gradients = backward(kept, wrap(unshared(step.grad())));
        if (gradients.size() != count)
          fail("[{}] backward returned {} gradients for {} inputs", op, gradients.size(), count);
        for (std::size_t i = 0; i < count; ++i) {
          if (!step.wants(i)) continue;
          const Shape& shape = step.input_shape(i);
          if (!gradients[i].defined()) {
            step.give(i, kernels::full(shape, 0, step.grad().dtype(), step.grad().device()));
          } else if (broadcasts_to(shape, gradients[i].shape())) {
            step.give(i, array_of(op, gradients[i]));
          } else {
            fail("[{}] backward returned shape {} for input {}, of shape {}", op,
                 gradients[i].shape(), i, shape);
          }
        }
      });
  if (const auto& node = impl_of(op, output).node) {
    for (const Tensor& tensor : context.saved) {
      const Array array = tensor.defined() ? array_of(op, tensor) : Array{};
      node->saved.push_back({array, array.defined() ? array.storage().version() : 0});
    }
  }
  return output;
}

}  // namespace lockstep
