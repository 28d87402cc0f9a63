#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/mean.hpp>

namespace lockstep::dist {

using namespace detail;

void Mean::add(const TensorOrScalar& value, std::int64_t count) {
  if (count < 0) fail("[Mean::add] the count is {}; it must be 0 or more", count);
  if (count == 0) return;
  if (const Tensor* tensor = TensorAccess::tensor(value)) {
    const Array& array = array_of("Mean::add", *tensor);
    if (array.numel() != 1) {
      fail("[Mean::add] the value has shape {}; it must be one element, a mean", array.shape());
    }
    const Tensor part = wrap(array).reshape({}).to(DType::Float64) * count;
    tensor_total_ =
        tensor_total_.defined() ? tensor_total_ + part.to(tensor_total_.device()) : part;
  } else {
    number_total_ += TensorAccess::number(value).real() * static_cast<double>(count);
  }
  count_ += count;
}

double Mean::compute(const ProcessGroup& world, ProcessGroup::CallSite site) const {
  const double total = number_total_ + (tensor_total_.defined() ? tensor_total_.item() : 0);
  const Tensor sums = tensor({total, static_cast<double>(count_)});
  world.all_reduce(sums, ReduceOp::Sum, site);
  return (sums[0] / sums[1]).item();
}

}  // namespace lockstep::dist
