// ShardedOptimizer steps only this rank's shard of each parameter. A shard is a view of its
// parameter, so afterwards one all-gather brings in the other ranks' updates.

#include <lockstep/autograd/in_place.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>
#include <lockstep/distributed/sharded_optimizer.hpp>
#include <lockstep/optim/checks.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kShardedOptimizer = "ShardedOptimizer";

const Tensor& shard_of(const Tensor& parameter) {
  const Tensor& shard = gradient_holder(parameter);
  if (shard.is_same(parameter)) {
    fail(
        "[{}] a parameter of shape {} has no shards; its module must be in a "
        "DistributedDataParallel with {{.sharded = true}}, from before this optimizer is made",
        kShardedOptimizer, parameter.shape());
  }
  return shard;
}

}  // namespace

std::vector<Tensor> WholeParameters::add(const std::vector<Tensor>& parameters) {
  std::vector<Tensor> shards;
  for (const Tensor& parameter : parameters) {
    const bool is_shard = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter) != nullptr;
    shards.push_back(is_shard ? parameter : shard_of(parameter));
    if (!is_shard) wholes_.emplace_back(parameter, shards.back());
  }
  return shards;
}

void WholeParameters::zero_grad() const {
  for (const auto& [whole, shard] : wholes_) whole.set_grad({});
}

void WholeParameters::require_ready_to_step() const {
  for (const auto& [whole, shard] : wholes_) {
    require_reduced(kShardedOptimizer, whole);
    if (whole.grad().defined())
      fail(
          "[{}] a whole parameter was given a gradient, which the step would not see; give it to "
          "the shard, in parameters()",
          kShardedOptimizer);
    if (!shard_of(whole).is_same(shard))
      fail("[{}] the module has been wrapped anew; make a new optimizer too", kShardedOptimizer);
  }
}

void WholeParameters::gather() const {
  for (const auto& [whole, shard] : wholes_) {
    if (shard.grad().defined())
      MeshShardSpec::find(MeshShardSpec::Kind::Flat, shard)
          ->gather(array_of(kShardedOptimizer, shard), writable(kShardedOptimizer, whole));
  }
}

}  // namespace lockstep::detail
