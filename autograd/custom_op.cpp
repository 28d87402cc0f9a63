#include <mutex>
#include <set>
#include <utility>

#include <lockstep/autograd/custom_op.hpp>
#include <lockstep/autograd/exposed_memory.hpp>
#include <lockstep/autograd/input_check.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep {

using namespace detail;

struct detail::SavedListAccess {
  static void start_noting(SavedList& list) { list.is_noting_ = true; }

  /// Throws if forward has changed a tensor since it saved it. It is then unknown whether backward
  /// expects the old values or the new ones. The result may be saved before it is filled.
  static void require_unchanged(const char* op, SavedList& list, const Array& result) {
    for (const auto& [tensor, note] : std::exchange(list.notes_, {})) {
      const Array& now = array_of(op, tensor);
      if (&now.storage() == &result.storage()) continue;
      const auto was_overwritten = [&, &saved = *note] {
        const Tensor before = wrap(saved.value()), after = wrap(now);
        return ((before != after) & ~(isnan(before) & isnan(after))).sum().item() > 0;
      };
      if (now.storage().version() == note->version &&
          (now.storage().exposure() != Exposure::Writes || !was_overwritten()))
        continue;
      fail(
          "[{}] forward changed a tensor of shape {} after saving it; save a clone() for the old "
          "values, or save it last for the new ones",
          op, now.shape());
    }
  }
};

SavedList& SavedList::operator=(const std::vector<Tensor>& tensors) {
  if (&tensors == this) return *this;
  clear();
  notes_.clear();
  for (const Tensor& tensor : tensors) push_back(tensor);
  return *this;
}

void SavedList::push_back(const Tensor& tensor) {
  if (is_noting_ && tensor.defined()) {
    const Array& array = array_of("OpContext", tensor);
    const bool is_exposed = array.storage().exposure() == Exposure::Writes;
    const auto note =
        std::make_shared<SavedTensor>(SavedTensor{is_exposed ? private_copy(array) : array});
    note->version = array.storage().version();
    note->count = SavedValueCount(&note->array.storage());
    notes_.emplace_back(tensor, note);
  }
  vector::push_back(tensor);
}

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
/// It sets `keeps_intermediate` to what `InputCheck::has_kept_intermediate` says.
Tensor run_user_forward(const char* op, const OpForward& forward, const std::vector<Tensor>& inputs,
                        OpContext& context, bool& keeps_intermediate) {
  if (!is_grad_enabled()) return forward(context);
  // The op as a whole is recorded, so what it does inside loses no history.
  const std::uint64_t uses_before = unrecorded_uses();
  const NoGradGuard no_grad;
  InputCheck check(inputs);
  if (std::ranges::any_of(context.needs_input_grad, std::identity()))
    SavedListAccess::start_noting(context.saved);
  Tensor result = forward(context);
  keeps_intermediate = check.has_kept_intermediate(result);
  SavedListAccess::require_unchanged(op, context.saved, array_of(op, result));
  unrecorded_uses() = uses_before;
  if (is_floating_point(array_of(op, result).dtype())) check.require_complete(op, result);
  return result;
}

/// Returns where a value that the user saved comes from, as `SavedTensor::source` has it.
int source_of(const Tensor& saved, const std::vector<Tensor>& inputs, const Tensor& result) {
  const auto input = std::ranges::find_if(inputs, std::bind_front(&Tensor::is_same, saved));
  if (input != inputs.end()) return static_cast<int>(input - inputs.begin());
  return saved.is_same(result) ? SavedTensor::kResult : SavedTensor::kConstant;
}

/// Calls the user's backward, and checks and gives the gradients that it returns. They can be
/// differentiated again only if the saved values have their history, and if the function has made
/// them by recorded ops. Otherwise a second derivative would silently lack terms.
void run_user_backward(const char* op, const OpBackward& backward, std::size_t inputs,
                       std::size_t saved, bool saved_have_history, BackwardStep& step) {
  OpContext context;
  for (std::size_t i = 0; i < saved; ++i) context.saved.push_back(step.saved(i));
  for (std::size_t i = 0; i < inputs; ++i) context.needs_input_grad.push_back(step.wants(i));
  // The user's code may write to the gradient, so it must not be one that another node shares.
  const Tensor& grad = step.grad();
  const std::uint64_t uses_before = unrecorded_uses();
  std::vector<Tensor> gradients = backward(context, is_sole_owner(grad) ? grad : grad.clone());
  const bool was_recorded = unrecorded_uses() == uses_before;
  if (gradients.size() != inputs)
    fail("[{}] backward returned {} gradients for {} inputs", op, gradients.size(), inputs);
  for (std::size_t i = 0; i < inputs; ++i) {
    if (!step.wants(i)) continue;
    const Shape& shape = step.input_shape(i);
    if (gradients[i].defined()) protect_from_pointers(gradients[i]);
    if (!gradients[i].defined()) {
      step.give_zeros(i);
    } else if (!broadcasts_to(shape, gradients[i].shape())) {
      fail("[{}] backward returned shape {} for input {}, of shape {}", op, gradients[i].shape(), i,
           shape);
    } else if (!is_grad_enabled()) {
      step.give(i, gradients[i].detach());
    } else if (!saved_have_history) {
      step.give_without_derivative(
          i, gradients[i],
          "its forward kept a tensor that is neither an input nor the result, so compute that one "
          "in backward, or make it an input");
    } else if (!was_recorded) {
      step.give_without_derivative(
          i, gradients[i],
          "its backward reads a tensor's values, detaches one or uses a NoGradGuard, so write that "
          "part with tensor ops, or as another custom_op");
    } else {
      step.give(i, gradients[i]);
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
  bool keeps_intermediate = false;
  const Tensor value = run_user_forward(op, forward, inputs, context, keeps_intermediate);
  Array result = array_of(op, value);
  const auto shares_memory = [&](const Tensor& input) {
    return input.defined() && &array_of(op, input).storage() == &result.storage();
  };
  if (std::ranges::any_of(inputs, shares_memory)) result = kernels::clone(result);

  const Array nothing;
  std::vector<ToSave> saved;
  saved.reserve(context.saved.size());
  bool saved_have_history = !keeps_intermediate;
  for (const Tensor& tensor : context.saved) {
    const int source = source_of(tensor, inputs, value);
    saved.emplace_back(tensor.defined() ? array_of(op, tensor) : nothing, source);
    if (source == SavedTensor::kConstant && tensor.defined() && is_floating_point(tensor.dtype()))
      saved_have_history = false;
  }
  Tensor output = record(op, result, pointers, saved,
                         std::bind_front(run_user_backward, op, std::move(backward), inputs.size(),
                                         saved.size(), saved_have_history));
  return with_placement(std::move(output), placement_of(value));
}

}  // namespace lockstep
