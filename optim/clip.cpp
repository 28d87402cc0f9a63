// Gradient clipping by norm. If the gradients are sharded, each rank computes the terms of the norm
// for its shards, and the ranks that share those tensors combine them.

#include <unordered_set>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/clip.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

constexpr const char* kOp = "clip_grad_norm_";

/// The terms of the norm that come from tensors which are sharded over the same groups.
struct Terms {
  std::shared_ptr<const ShardSpec> spec;  ///< Null for the tensors that are not sharded.
  std::vector<Tensor> numbers;
};

Terms& terms_for(const std::shared_ptr<const ShardSpec>& spec, std::vector<Terms>& all) {
  for (Terms& terms : all) {
    if (spec && terms.spec ? spec->groups() == terms.spec->groups() : spec == terms.spec)
      return terms;
  }
  all.push_back({spec, {}});
  return all.back();
}

/// Returns a gradient's term: its largest magnitude for the infinity norm, or the sum of its
/// powers.
Tensor term_of(const Tensor& gradient, double norm_type) {
  const Tensor wide = gradient.to(widened(gradient.dtype()));
  if (std::isinf(norm_type) && wide.numel() > 0) return abs(wide).max();
  return (norm_type == 2 ? square(wide) : abs(wide).pow(norm_type)).sum();
}

}  // namespace

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, double norm_type) {
  if (!(max_norm >= 0 && norm_type > 0))
    fail("[{}] max_norm is {} and norm_type {}; they must be 0 or more, and above 0", kOp, max_norm,
         norm_type);
  require_divided(kOp, parameters);
  std::unordered_set<const Leaf*> seen;
  std::vector<Tensor> gradients;
  std::vector<Terms> all_terms;
  for (const Tensor& parameter : parameters) {
    require_reduced(kOp, parameter);
    const Tensor& holder = gradient_holder(parameter);
    if (!holder.grad().defined() || !seen.insert(&leaf_of(kOp, parameter)).second) continue;
    gradients.push_back(holder.grad());
    terms_for(shard_spec_of(holder), all_terms)
        .numbers.push_back(term_of(holder.grad(), norm_type).to(gradients[0].device()));
  }
  if (gradients.empty()) return zeros({});

  const bool by_largest = std::isinf(norm_type);
  const auto total_of = [&](const std::vector<Tensor>& numbers) {
    if (numbers.size() == 1) return numbers[0];
    return by_largest ? stack(numbers).max() : stack(numbers).sum();
  };
  std::vector<Tensor> totals;
  for (const auto& [spec, numbers] : all_terms) {
    totals.push_back(total_of(numbers));
    if (spec) spec->all_reduce(totals.back(), by_largest);
  }
  Tensor norm = by_largest ? total_of(totals) : total_of(totals).pow(1 / norm_type);
  const Tensor factor = (max_norm / (norm + 1e-6)).clamp_max(1);
  for (const Tensor& gradient : gradients) gradient *= factor.to(gradient.device());
  return norm;
}

}  // namespace lockstep::optim
