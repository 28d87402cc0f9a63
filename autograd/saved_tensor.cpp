#include <utility>

#include <lockstep/autograd/saved_tensor.hpp>

namespace lockstep::detail {
namespace {

thread_local const SavedTensorHooks* innermost_hooks = nullptr;

}  // namespace

SavedTensorHooks::SavedTensorHooks(Pack pack)
    : pack_(std::move(pack)), outer_(std::exchange(innermost_hooks, this)) {}

SavedTensorHooks::~SavedTensorHooks() { innermost_hooks = outer_; }

void SavedTensorHooks::save(const Array& value, int source, SavedTensor& saved) {
  for (const auto* hooks = innermost_hooks; hooks && !saved.unpack; hooks = hooks->outer_) {
    if (auto packed = hooks->pack_(value)) saved = *std::move(packed);
  }
  if (!saved.unpack) saved.array = value;
  saved.source = source;
  if (saved.array.defined()) saved.version = saved.array.storage().version();
}

}  // namespace lockstep::detail
