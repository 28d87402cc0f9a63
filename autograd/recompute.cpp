// The first run of a recomputed function is recorded as usual, so backward walks the same graph as
// it would without `recompute`. But a pack hook gives each op an empty slot in place of the value
// that it saves. When backward first reads a slot, the function runs again. Its ops save the same
// values in the same order, and another pack hook puts those into the slots.

#include <algorithm>
#include <utility>

#include <lockstep/autograd/forward_context.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/hooks.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/recompute.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/trace.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kRecompute = "recompute";

thread_local int running_reruns = 0;

[[noreturn]] void refuse_other_ops(const std::string& difference) {
  fail(
      "[recompute] the function did other ops the second time: {}; it must not depend on anything "
      "that changes before backward, such as a captured reference or train() and eval()",
      difference);
}

/// One of the function's inputs.
class KeptInput {
 public:
  explicit KeptInput(const Tensor& input) : notes_(impl_of(kRecompute, input)) {
    // The enclosing hooks see it, so an outer `recompute` keeps not even this.
    SavedTensorHooks::save(std::exchange(notes_.data, {}), SavedTensor::kConstant, saved_);
    notes_.node =
        input.requires_grad() ? make_node(kRecompute, array_of(kRecompute, input)) : nullptr;
    notes_.base = nullptr;
    notes_.watch = nullptr;
    notes_.loss_terms = nullptr;
  }

  void require_unchanged() const {
    if (!saved_.array.defined() || saved_.array.storage().version() == saved_.version) return;
    fail("[recompute] {} changed an input of shape {} in place before backward; change a clone()",
         saved_.array.storage().last_writer(), saved_.array.shape());
  }

  /// Returns a tensor that ops treat just as they did the input.
  Tensor restore() const {
    require_unchanged();
    const auto impl = std::make_shared<TensorImpl>(notes_);
    impl->data = saved_.value();
    return TensorAccess::handle(impl);
  }

 private:
  TensorImpl notes_;  ///< All that ops know of the input, apart from its elements and history.
  SavedTensor saved_;
};

/// The place of one saved value. Its op owns it, so the value is freed once that op's rule has run.
struct RecomputedSlot {
  Shape shape;
  DType dtype;
  Array value = {};
  std::uint64_t version = 0;
  bool was_read = false;
};

/// Returns a few sums of a result, which are almost sure to change if the result does.
Tensor fingerprint_of(const Tensor& result) {
  if (!result.defined()) return {};
  constexpr std::int64_t kMostSums = 4096;
  const Array& array = array_of(kRecompute, result);
  const bool by_column = array.dim() > 1 && result.size(-1) <= kMostSums;
  const Shape shape = by_column ? Shape{result.size(-1)} : Shape{};
  return wrap(array.dim() == 0 ? kernels::clone(array) : kernels::sum_to(array, shape));
}

/// Reading the comparison on the host would stall a GPU, and cannot be captured in a graph. So this
/// uses the device's check of indices. The number of sums that differ serves as an index into an
/// array of one element, and any number but 0 is reported as an error.
void require_same_fingerprint(const Tensor& first, const Tensor& second) {
  if (!first.defined() && !second.defined()) return;
  if (!first.defined() || !second.defined() || first.shape() != second.shape())
    refuse_other_ops("a result has another shape");
  const Tensor differs = (first != second) & (isfinite(first) | isfinite(second));
  const Array index = array_of(kRecompute, differs.sum()).with_shape({1});
  kernels::gather_rows(index, index, BadIndex::kRecomputed);
}

/// One call of `recompute`. It lives as long as any op holds one of its slots.
class Recomputation : public std::enable_shared_from_this<Recomputation> {
 public:
  Recomputation(TensorFunction function, const std::vector<Tensor>& inputs)
      : function_(std::move(function)) {
    for (const Tensor& input : inputs) {
      const auto is_same = [&](const Tensor& other) { return other.is_same(input); };
      first_use_.push_back(std::ranges::find_if(inputs, is_same) - inputs.begin());
      inputs_.push_back(input.defined() ? std::optional(KeptInput(input)) : std::nullopt);
    }
  }

  std::vector<Tensor> run(const std::vector<Tensor>& inputs) {
    const SavedTensorHooks hooks([this](const Array& value) {
      // The program may overwrite such a value before the second run, so it is kept, as a copy.
      if (value.storage().exposure() == Exposure::Writes) {
        slots_.emplace_back();
        return SavedTensor{value, [](const Array& same) { return same; }};
      }
      const auto slot =
          std::make_shared<RecomputedSlot>(RecomputedSlot{value.shape(), value.dtype()});
      slots_.push_back(slot);
      return SavedTensor{
          {}, [self = shared_from_this(), slot](const Array&) { return self->read(*slot); }};
    });
    // A copy runs, so that a function with a state of its own starts from the same one each time.
    std::vector<Tensor> results = TensorFunction(function_)(inputs);
    has_run_ = true;
    if (slots_.empty()) return results;
    for (const auto& input : inputs_) {
      if (input) input->require_unchanged();
    }
    for (const Tensor& result : results) fingerprints_.push_back(fingerprint_of(result));
    return results;
  }

 private:
  Array read(RecomputedSlot& slot) {
    if (!has_run_) fail("[recompute] the function calls backward; call that outside recompute");
    // A retained graph keeps its slots, so they are emptied when backward moves on.
    thread_local std::weak_ptr<Recomputation> last_read;
    if (const auto last = std::exchange(last_read, weak_from_this()).lock();
        last && last.get() != this)
      last->empty_slots(/*unread_too=*/false);

    if (!slot.value.defined()) run_again();
    if (slot.value.storage().version() != slot.version) {
      fail(
          "[recompute] an op saved a tensor of shape {}, which {} then changed in place; change a "
          "clone()",
          slot.shape, slot.value.storage().last_writer());
    }
    slot.was_read = true;
    last_read = weak_from_this();
    return slot.value;
  }

  void run_again() {
    const TraceScope traced("recompute");
    std::vector<Tensor> inputs;
    inputs.reserve(inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      inputs.push_back(first_use_[i] < i ? inputs[first_use_[i]]
                       : inputs_[i]      ? inputs_[i]->restore()
                                         : Tensor());
    }
    ++running_reruns;
    try {
      context_.run([&] { fill_slots(inputs); });
    } catch (...) {
      --running_reruns;
      empty_slots(/*unread_too=*/true);
      throw;
    }
    --running_reruns;
    at_end_of_backward([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->empty_slots(/*unread_too=*/true);
    });
  }

  void fill_slots(const std::vector<Tensor>& inputs) {
    std::size_t count = 0;
    const SavedTensorHooks hooks([&](const Array& value) {
      if (const auto slot = count < slots_.size() ? slots_[count].lock() : nullptr) {
        if (value.shape() != slot->shape || value.dtype() != slot->dtype) {
          refuse_other_ops(message("an op saved {} of shape {}, and not {} of shape {}",
                                   value.dtype(), value.shape(), slot->dtype, slot->shape));
        }
        *slot = {slot->shape, slot->dtype, value, value.storage().version()};
      }
      ++count;
      // Giving an unpack function keeps the value from the enclosing hooks.
      return SavedTensor{value, [](const Array& same) { return same; }};
    });
    const std::vector<Tensor> results = TensorFunction(function_)(inputs);
    if (count != slots_.size())
      refuse_other_ops(message("they saved {} values, and not {}", count, slots_.size()));
    if (results.size() != fingerprints_.size())
      refuse_other_ops("it has another number of results");
    for (std::size_t i = 0; i < results.size(); ++i)
      require_same_fingerprint(fingerprints_[i], fingerprint_of(results[i]));
  }

  void empty_slots(bool unread_too) const {
    for (const auto& entry : slots_) {
      if (const auto slot = entry.lock(); slot && (unread_too || slot->was_read)) slot->value = {};
    }
  }

  TensorFunction function_;
  ForwardContext context_;
  std::vector<std::optional<KeptInput>> inputs_;  ///< An undefined input has none.
  std::vector<std::size_t> first_use_;  ///< For each input, the first one that is the same tensor.
  std::vector<std::weak_ptr<RecomputedSlot>> slots_;
  std::vector<Tensor> fingerprints_;
  bool has_run_ = false;
};

}  // namespace

std::vector<Tensor> run_recomputed(TensorFunction function, const std::vector<Tensor>& inputs) {
  if (!is_grad_enabled()) return function(inputs);
  return std::make_shared<Recomputation>(std::move(function), inputs)->run(inputs);
}

bool is_recomputing() { return running_reruns > 0; }

}  // namespace lockstep::detail
