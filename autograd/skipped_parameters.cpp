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

}  // namespace

void expect_values(const std::string& name, const Tensor& parameter) {
  SkippedParameters& skipped = skipped_parameters();
  const std::scoped_lock lock(skipped.mutex);
  std::erase_if(skipped.names, [](const auto& entry) { return entry.first.expired(); });
  skipped.names.emplace(TensorAccess::impl(parameter), name);
  skipped.has_any = true;
}

void note_values_loaded(const Tensor& tensor) {
  SkippedParameters& skipped = skipped_parameters();
  const std::scoped_lock lock(skipped.mutex);
  skipped.names.erase(TensorAccess::impl(tensor));
  skipped.has_any = !skipped.names.empty();
}

void require_values(const Tensor& tensor) {
  const std::optional<std::string> name = name_if_expecting(tensor);
  if (!name) return;
  if (isnan(wrap(array_of("forward", tensor))).any().item() != 0) {
    fail(
        "[forward] {} was made under a SkipInit and has never got values; load it, or build or "
        "initialise it after the guard has ended",
        quote(*name));
  }
  note_values_loaded(tensor);
}

}  // namespace lockstep::detail
