#include <atomic>
#include <mutex>
#include <set>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/nn/skipped_parameters.hpp>

namespace lockstep::detail {
namespace {

/// The parameters that expect values. All threads share it, since one may build a model that
/// another uses.
struct SkippedParameters {
  std::mutex mutex;
  std::set<std::weak_ptr<TensorImpl>, std::owner_less<>> tensors;
  std::atomic<bool> has_any = false;  ///< Lets most programs do without the mutex.
};

SkippedParameters& skipped_parameters() {
  static SkippedParameters skipped;
  return skipped;
}

bool expects_values(const Tensor& parameter) {
  SkippedParameters& skipped = skipped_parameters();
  if (!skipped.has_any) return false;
  const std::scoped_lock lock(skipped.mutex);
  return skipped.tensors.contains(TensorAccess::impl(parameter));
}

}  // namespace

void expect_values(const Tensor& parameter) {
  SkippedParameters& skipped = skipped_parameters();
  const std::scoped_lock lock(skipped.mutex);
  std::erase_if(skipped.tensors, [](const auto& tensor) { return tensor.expired(); });
  skipped.tensors.insert(TensorAccess::impl(parameter));
  skipped.has_any = true;
}

void note_values_loaded(const Tensor& tensor) {
  SkippedParameters& skipped = skipped_parameters();
  const std::scoped_lock lock(skipped.mutex);
  skipped.tensors.erase(TensorAccess::impl(tensor));
  skipped.has_any = !skipped.tensors.empty();
}

void require_values(const nn::Module& module) {
  for (const auto& [name, parameter] : ModuleAccess::own_parameters(module)) {
    if (!expects_values(parameter)) continue;
    if (isnan(wrap(array_of("forward", parameter))).any().item() != 0) {
      fail(
          "[forward] {} was made under a SkipInit and has never got values; load it, or build or "
          "initialise it after the guard has ended",
          quote(name));
    }
    note_values_loaded(parameter);
  }
}

}  // namespace lockstep::detail
