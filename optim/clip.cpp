// Gradient clipping by norm. If the gradients are sharded, each rank computes the norm of its
// shards, and the ranks that share those tensors combine them. The norm of the parts' norms is the
// norm of the whole.

#include <cmath>
#include <unordered_set>

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/autograd/summed_gradient.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/optim/checks.hpp>
#include <lockstep/optim/clip.hpp>

namespace lockstep::optim {

using namespace detail;

namespace {

constexpr const char* kOp = "clip_grad_norm_";

/// The norms of the gradients that are sharded over the same groups.
struct Terms {
  std::shared_ptr<const ShardSpec> spec;  ///< Null for the tensors that are not sharded.
  std::vector<Tensor> norms;
};

Terms& terms_for(const std::shared_ptr<const ShardSpec>& spec, std::vector<Terms>& all) {
  for (Terms& terms : all) {
    if (spec && terms.spec ? spec->groups() == terms.spec->groups() : spec == terms.spec)
      return terms;
  }
  all.push_back({spec, {}});
  return all.back();
}

Tensor norm_of(const Tensor& x, double p) { return wrap(kernels::norm(array_of(kOp, x), p)); }

Tensor norm_of(const std::vector<Tensor>& norms, double p) {
  return norms.size() == 1 ? norms[0] : norm_of(stack(norms), p);
}

/// Combines the ranks' norms. Their powers are summed in float64, as they may not fit in float32.
Tensor norm_over_ranks(const Tensor& own, double p, const ShardSpec& spec) {
  const bool by_largest = std::isinf(p);
  const Tensor total = by_largest ? own : own.to(DType::Float64).pow(p);
  spec.all_reduce(total, by_largest);
  return by_largest ? total : total.pow(1 / p).to(own.dtype());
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
        .norms.push_back(norm_of(holder.grad(), norm_type).to(gradients[0].device()));
  }
  if (gradients.empty()) return zeros({});

  std::vector<Tensor> totals;
  for (const auto& [spec, norms] : all_terms) {
    const Tensor own = norm_of(norms, norm_type);
    totals.push_back(spec ? norm_over_ranks(own, norm_type, *spec) : own);
  }
  Tensor norm = norm_of(totals, norm_type);
  const Tensor factor = (max_norm / (norm + 1e-6)).clamp_max(1);
  for (const Tensor& gradient : gradients) gradient *= factor.to(gradient.device());
  return norm;
}

}  // namespace lockstep::optim
