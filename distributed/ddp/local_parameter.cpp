#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/local_parameter.hpp>

namespace lockstep::dist {

Tensor mark_local(const Tensor& tensor) {
  detail::Leaf& leaf = detail::leaf_of("mark_local", tensor);
  if (leaf.observer != nullptr)
    detail::fail("[mark_local] a wrapper averages this parameter already; mark it before wrapping");
  leaf.is_local = true;
  return tensor;
}

}  // namespace lockstep::dist
