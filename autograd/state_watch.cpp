#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/state_watch.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

StateWatch::StateWatch(const StateDict& state) {
  for (const auto& [name, tensor] : state)
    versions_.emplace(array_of("state_dict", tensor).shared_storage(), 0);
  start();
}

void StateWatch::start() {
  for (auto& [known, version] : versions_) {
    if (const auto storage = known.lock()) version = storage->version();
  }
}

void StateWatch::count_own_write(const Array& array) {
  std::call_once(first_write_, &StateWatch::start, this);
  const auto found = versions_.find(array.shared_storage());
  if (found != versions_.end()) ++found->second;
}

bool StateWatch::has_changed(const Array& array) const {
  const auto found = versions_.find(array.shared_storage());
  return found != versions_.end() && found->second != array.storage().version();
}

StateDict watched(const StateDict& state) {
  const auto watch = std::make_shared<StateWatch>(state);
  StateDict result;
  for (const auto& [name, tensor] : state) {
    const Tensor entry = wrap_like(array_of("state_dict", tensor), tensor);
    impl_of("state_dict", entry).watch = watch;
    result.insert(name, entry);
  }
  return result;
}

void require_as_kept(const char* op, const StateDict& state) {
  for (const auto& [name, tensor] : state) {
    const TensorImpl& impl = impl_of(op, tensor);
    if (impl.watch && impl.watch->has_changed(impl.data)) {
      fail(
          "[{}] {} has changed since state_dict() returned it, last by {}, because the dict shares "
          "its elements with the module or optimizer; keep state_dict().clone() for a snapshot, or "
          "call state_dict() again for the present values",
          op, quote(name), impl.data.storage().last_writer());
    }
  }
}

}  // namespace lockstep::detail
