#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {
namespace {

/// The parameters that expect values. All threads share it, since one may build a model that
/// another uses.
struct SkippedParameters {
  std::mutex mutex;
  std::map<std::weak_ptr<TensorImpl>, std::string, std::owner_less<>> names;
  std::atomic<bool> has_any = false;  ///< Lets most programs do without the mutex.
};

SkippedParameters& skipped_parameters() {
  static SkippedParameters skipped;
  return skipped;
}

std::optional<std::string> name_if_expecting(const Tensor& tensor) {
  SkippedParameters& skipped = skipped_parameters();
  if (!skipped.has_any) return std::nullopt;
  const std::scoped_lock lock(skipped.mutex);
  const auto found = skipped.names.find(TensorAccess::impl(tensor));
  return found != skipped.names.end() ? std::optional(found->second) : std::nullopt;
}

bool may_lack_values(const Tensor& tensor) {
  return TensorAccess::impl(tensor)->may_lack_values || name_if_expecting(tensor);
}

bool holds_nan(const Tensor& tensor) {
  return isnan(wrap(array_of("isnan", tensor))).any().item() != 0;
}

}  // namespace

void expect_values(const std::string& name, const Tensor& parameter) {
  SkippedParameters& skipped = skipped_parameters();
  const std::scoped_lock lock(skipped.mutex);
  std::erase_if(skipped.names, [](const auto& entry) { return entry.first.expired(); });
  skipped.names.emplace(TensorAccess::impl(parameter), name);
  skipped.has_any = true;
  TensorAccess::impl(parameter)->may_lack_values = false;  // The list says so from now on.
}

void note_values_loaded(const Tensor& tensor) {
  SkippedParameters& skipped = skipped_parameters();
  const std::scoped_lock lock(skipped.mutex);
  skipped.names.erase(TensorAccess::impl(tensor));
  TensorAccess::impl(tensor)->may_lack_values = false;
  skipped.has_any = !skipped.names.empty();
}

void require_values(const Tensor& tensor) {
  const std::optional<std::string> name = name_if_expecting(tensor);
  if (!name) return;
  if (holds_nan(tensor)) {
    fail(
        "[forward] {} was made under a SkipInit and has never got values; load it, or build or "
        "initialise it after the guard has ended",
        quote(*name));
  }
  note_values_loaded(tensor);
}

void note_values_copied(const Tensor& copy, const Tensor& source) {
  TensorAccess::impl(copy)->may_lack_values = may_lack_values(source);
}

bool lacks_values(const Tensor& tensor) { return may_lack_values(tensor) && holds_nan(tensor); }

void require_values_to_save(const char* op, const StateDict& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!lacks_values(tensor)) continue;
    fail(
        "[{}] {} was made under a SkipInit and has never got values, so nothing was saved; load "
        "it, or build or initialise it after the guard has ended",
        op, quote(name));
  }
}

}  // namespace lockstep::detail
