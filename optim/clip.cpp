#include <unordered_set>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/clip.hpp>

namespace lockstep::optim {

using namespace detail;

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  constexpr const char* kOp = "clip_grad_norm_";
  if (!(max_norm >= 0 && norm_type > 0))
    fail("[{}] max_norm is {} and norm_type {}; they must be 0 or more, and above 0", kOp, max_norm,
         norm_type);
  require_exchanged(kOp, parameters);
  const bool by_largest = std::isinf(norm_type);
  std::unordered_set<const Leaf*> seen;
  std::vector<Tensor> gradients;
  std::vector<Tensor> parts;
  for (const Tensor& parameter : parameters) {
    const Tensor gradient = parameter.grad();
    if (!gradient.defined() || gradient.numel() == 0 ||
        !seen.insert(&leaf_of(kOp, parameter)).second)
      continue;
    gradients.push_back(gradient);
    const Tensor wide = gradient.to(widened(gradient.dtype()));
    const Tensor part = by_largest
                            ? abs(wide).max()
                            : (norm_type == 2 ? square(wide) : abs(wide).pow(norm_type)).sum();
    parts.push_back(part.to(gradients[0].device()));
  }
  if (parts.empty()) return zeros({});

  Tensor norm = by_largest ? stack(parts).max() : stack(parts).sum().pow(1 / norm_type);
  const Tensor factor = (max_norm / (norm + 1e-6)).clamp_max(1);
  for (const Tensor& gradient : gradients) gradient *= factor.to(gradient.device());
  return norm;
}

}  // namespace lockstep::optim
