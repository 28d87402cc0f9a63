#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

Shape whole_shape(const Tensor& tensor) {
  return shard_spec_of(tensor) ? shard_spec_of(tensor)->whole_shape() : tensor.shape();
}

const Tensor& gradient_holder(const Tensor& parameter) {
  const LeafObserver* observer = leaf_of("grad", parameter).observer;
  return observer != nullptr ? observer->grad_holder() : parameter;
}

Tensor wrap_like(Array array, const Tensor& like) {
  Tensor tensor = wrap(std::move(array));
  impl_of("wrap_like", tensor).shard_spec = shard_spec_of(like);
  note_values_copied(tensor, like);
  return tensor;
}

Tensor shard_to_load(const char* op, const std::string& name, const Tensor& source,
                     const Tensor& target) {
  if (whole_shape(source) != whole_shape(target)) {
    fail("[{}] {} has shape {} in the state, but {} here", op, quote(name), whole_shape(source),
         whole_shape(target));
  }
  const auto& wanted = shard_spec_of(target);
  if (!shard_spec_of(source))
    return wanted ? wrap_like(wanted->local_shard(array_of(op, source)), target) : source;
  if (!wanted || wanted->describe() != shard_spec_of(source)->describe()) {
    fail(
        "[{}] the state has only a part of {}, and not the one that is needed here; "
        "dist::gather_state_dict makes it whole",
        op, quote(name));
  }
  return source;
}

}  // namespace lockstep::detail
