#include <utility>

#include <lockstep/autograd/exposed_memory.hpp>
#include <lockstep/autograd/saved_tensor.hpp>

namespace lockstep::detail {
namespace {

thread_local const SavedTensorHooks* innermost_hooks = nullptr;

}  // namespace

Array SavedTensor::value() const {
  Array kept = array.defined() && array.storage().snapshot
                   ? Array(array.storage().snapshot, array.layout(), array.dtype())
                   : array;
  return unpack ? unpack(kept) : std::move(kept);
}

SavedTensorHooks::SavedTensorHooks(Pack pack)
    : pack_(std::move(pack)), outer_(std::exchange(innermost_hooks, this)) {}

SavedTensorHooks::~SavedTensorHooks() { innermost_hooks = outer_; }

void SavedTensorHooks::save(const Array& value, int source, SavedTensor& saved) {
  for (const auto* hooks = innermost_hooks; hooks && !saved.unpack; hooks = hooks->outer_) {
    if (auto packed = hooks->pack_(value)) saved = *std::move(packed);
  }
  if (!saved.unpack) saved.array = value;
  saved.source = source;
  if (!saved.array.defined()) return;
  if (saved.array.storage().exposure() == Exposure::Writes) saved.array = private_copy(saved.array);
  saved.version = saved.array.storage().version();
  saved.count = SavedValueCount(&saved.array.storage());
}

}  // namespace lockstep::detail
