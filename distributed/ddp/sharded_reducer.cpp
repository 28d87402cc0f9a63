// The reducer for sharded gradients, as in ZeRO.
//
// An all-reduce is a reduce-scatter followed by an all-gather. This reducer does only the
// reduce-scatter. That leaves each rank with the gradient of its own shard, and it frees the rest
// at once. After the step, ShardedOptimizer does the all-gather, on the updated parameters.
//
// The parameters of a FullySharded layer are shards already, and the layer itself reduce-scatters
// their gradients. This reducer only divides those by the count.

#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/ddp/reducer.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>

namespace lockstep::detail {
namespace {

/// Limits the reduce-scatters under way, since each keeps a whole gradient in memory.
constexpr std::size_t kMostInFlight = 2;

/// Returns a new leaf that views this rank's shard of the parameter's elements.
Tensor make_shard(const Tensor& parameter, const dist::ProcessGroup& world) {
  const auto spec =
      std::make_shared<const MeshShardSpec>(MeshShardSpec::Kind::Flat, parameter, world);
  Array& values = impl_of(kDdp, parameter).data;
  values = kernels::contiguous(values);
  Tensor shard = wrap(spec->own_part(values));
  impl_of(kDdp, shard).shard_spec = spec;
  return shard;
}

class ShardedReducer final : public Reducer {
 public:
  ShardedReducer(nn::Module& module, const dist::ProcessGroup& group) : Reducer(module, group) {
    for (Parameter& parameter : parameters_) {
      if (MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter.tensor)) {
        has_sharded_layers_ = true;
      } else {
        parameter.holder = make_shard(parameter.tensor, world);
      }
    }
  }

 private:
  struct Scatter {
    std::size_t index;
    ShardTransfer sum;
  };

  void prepare() override {
    for (const Parameter& parameter : parameters_) {
      if (&array_of(kDdp, parameter.holder).storage() !=
          &array_of(kDdp, parameter.tensor).storage())
        fail("[{}] {} was moved after it was sharded; call to() before wrapping", kDdp,
             quote(parameter.name));
    }
  }

  /// FullySharded layers start collectives of their own during backward. A rank that has not used a
  /// parameter gets here sooner than the others, so it would start this collective at another point
  /// among those. So in a model with such layers, the reduce-scatters wait for the end of the pass.
  void mark_ready(std::size_t index) override {
    if (!has_sharded_layers_) scatter(index);
  }

  void scatter(std::size_t index) {
    Parameter& parameter = parameters_[index];
    Leaf& leaf = parameter.leaf();
    if (!parameter.is_partial || parameter.holder.is_same(parameter.tensor)) return;
    if (scatters_.size() >= kMostInFlight) scatters_[scatters_.size() - kMostInFlight].sum.wait();
    const Array term = leaf.grad.defined() ? array_of(kDdp, leaf.grad)
                                           : Array::empty_like(array_of(kDdp, parameter.tensor));
    parameter.write_local_grad(term);
    const auto spec = MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter.holder);
    scatters_.push_back({index, spec->start_reduce_scatter(term, dist::ReduceOp::Sum,
                                                           {.in_background = world.size() > 1})});
    leaf.grad = {};
  }

  void finish() override {
    for (std::size_t index = parameters_.size(); has_sharded_layers_ && index > 0;)
      scatter(--index);
    for (const Scatter& started : scatters_) started.sum.wait();
    const std::vector<double> divisor_of = divisors();
    for (const auto& [index, sum] : std::exchange(scatters_, {})) {
      const Tensor& shard = parameters_[index].holder;
      if (divisor_of[index] > 0)
        shard.set_grad(mean_plus(wrap(sum.result), divisor_of[index], shard.grad()));
      parameters_[index].finalize_grad({});
    }
    // The parameters that are left belong to FullySharded layers.
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      Parameter& parameter = parameters_[index];
      if (!parameter.is_partial) continue;
      const Tensor& scattered = parameter.leaf().grad;
      Tensor gradient = parameter.earlier_grad.defined() ? wrap(parameter.earlier_grad) : Tensor();
      // The layer has already divided by the number of ranks, so the divisor makes up for that.
      if (scattered.defined() && divisor_of[index] > 0)
        gradient = mean_plus(scattered, divisor_of[index], gradient, world.size());
      parameter.finalize_grad(gradient.defined() ? array_of(kDdp, gradient) : Array{});
    }
  }

  void abandon() override {
    for (const Scatter& started : std::exchange(scatters_, {}))
      GroupAccess::abandon(started.sum.work);
  }

  /// Computes sum / (divisor / ranks) + earlier, in the memory of `sum`. `earlier` is a gradient
  /// that was not cleared, and may be undefined.
  Tensor mean_plus(const Tensor& sum, double divisor, const Tensor& earlier, int ranks = 1) const {
    divide(array_of(kDdp, sum), divisor, ranks);
    if (earlier.defined())
      kernels::update<functors::Add>(array_of(kDdp, sum), array_of(kDdp, earlier));
    return sum;
  }

  bool has_sharded_layers_ = false;
  std::vector<Scatter> scatters_;
};

}  // namespace

std::unique_ptr<Reducer> make_sharded_reducer(nn::Module& module, const dist::ProcessGroup& world) {
  return std::make_unique<ShardedReducer>(module, world);
}

}  // namespace lockstep::detail
