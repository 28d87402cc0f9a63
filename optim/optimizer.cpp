#include <unordered_set>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/optimizer.hpp>

namespace lockstep::optim {

using namespace detail;

Optimizer::Optimizer(const std::vector<Tensor>& parameters, double lr) {
  if (parameters.empty()) fail("[Optimizer] the list of parameters is empty");
  set_lr(lr);
  std::unordered_set<const Leaf*> seen;
  for (const Tensor& parameter : parameters) {
    if (seen.insert(&leaf_of("Optimizer", parameter)).second) parameters_.push_back(parameter);
    if (!is_floating_point(parameter.dtype())) {
      fail("[Optimizer] a parameter is {}; it must be floating-point", parameter.dtype());
    }
  }
}

void Optimizer::zero_grad() {
  for (const Tensor& parameter : parameters_) parameter.set_grad({});
}

void Optimizer::set_lr(double lr) {
  require_non_negative("Optimizer", "lr", lr);
  lr_ = lr;
}

}  // namespace lockstep::optim
