#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/skipped_parameters.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/differentiable.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>
#include <lockstep/distributed/tensor_parallel.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

constexpr const char* kColumn = "ColumnParallelLinear";
constexpr const char* kRow = "RowParallelLinear";

/// Copies this rank's shard of `whole` along `dim`, or all of `whole` if there is no `dim`. Throws
/// unless every rank of the tensor group has the same `whole`.
Tensor copy_shard(const char* op, const Tensor& whole, std::optional<int> dim,
                  const DeviceMesh& mesh) {
  if (shard_spec_of(whole)) fail("[{}] the layer is split or sharded already; do this first", op);
  if (whole.is_leaf() && leaf_of(op, whole).registrations > 1)
    fail("[{}] the weight is tied to another module's, and a split copy would not be", op);

  const std::string description =
      message("{} {} with checksum {:016x}", whole.dtype(), whole.shape(), checksum(whole));
  if (const auto difference = first_difference(description, mesh.tensor())) {
    throw CollectiveError(
        message("[{}] the ranks that share this layer made different ones, {} and {}; give all the "
                "same manual_seed",
                op, difference->of_rank_0, difference->of_other));
  }
  Tensor shard = wrap(kernels::clone(array_of(op, whole)));
  note_values_copied(shard, whole);
  if (dim) MeshShardSpec::split(shard, *dim, mesh);
  return shard;
}

void copy_requires_grad(const nn::Linear& whole, const Tensor& weight, const Tensor& bias) {
  weight.requires_grad_(whole.weight.requires_grad());
  if (bias.defined()) bias.requires_grad_(whole.bias.requires_grad());
}

}  // namespace

Tensor split_parameter(const Tensor& whole, std::int64_t dim, const DeviceMesh& mesh) {
  constexpr const char* kOp = "split_parameter";
  return copy_shard(kOp, whole, static_cast<int>(resolve_dim(kOp, dim, array_of(kOp, whole).dim())),
                    mesh);
}

ColumnParallelLinear::ColumnParallelLinear(const nn::Linear& whole, const DeviceMesh& mesh,
                                           const ColumnParallelOptions& options)
    : weight(add_parameter("weight", copy_shard(kColumn, whole.weight, 0, mesh))),
      bias(whole.bias.defined() ? add_parameter("bias", copy_shard(kColumn, whole.bias, 0, mesh))
                                : Tensor()),
      mesh_(mesh),
      options_(options) {
  copy_requires_grad(whole, weight, bias);
}

Tensor ColumnParallelLinear::forward(const Tensor& input) {
  Tensor output = linear(differentiable::replicate(input, mesh_.tensor()), weight, bias);
  if (!options_.gather_output) return output;
  require_one_batch(kColumn, mesh_.tensor());
  return differentiable::all_gather(output, -1, mesh_.tensor());
}

RowParallelLinear::RowParallelLinear(const nn::Linear& whole, const DeviceMesh& mesh,
                                     const RowParallelOptions& options)
    : weight(add_parameter("weight", copy_shard(kRow, whole.weight, 1, mesh))),
      bias(whole.bias.defined()
               ? add_parameter("bias", copy_shard(kRow, whole.bias, std::nullopt, mesh))
               : Tensor()),
      mesh_(mesh),
      options_(options) {
  copy_requires_grad(whole, weight, bias);
}

Tensor RowParallelLinear::forward(const Tensor& input) {
  require_one_batch(kRow, mesh_.tensor());
  const Tensor local =
      options_.split_input ? differentiable::split(input, -1, mesh_.tensor()) : input;
  if (local.dim() == 0 || local.size(-1) != weight.size(1)) {
    fail(
        "[{}] the input has shape {}, but this rank takes {} features; put a ColumnParallelLinear "
        "before this layer, or set split_input",
        kRow, local.shape(), weight.size(1));
  }
  const Tensor output = differentiable::all_reduce(linear(local, weight), mesh_.tensor());
  // The bias is added after the all-reduce. Before it, the sum would hold one bias for each rank.
  return bias.defined() ? output + bias.to(output.dtype()) : output;
}

SplitDropout::SplitDropout(double p, std::int64_t features, const DeviceMesh& mesh)
    : p_(p), features_(features), mesh_(mesh) {}

Tensor SplitDropout::forward(const Tensor& input) {
  const IndexRange own = even_range(features_, mesh_.tensor().rank(), mesh_.tensor().size());
  if (input.dim() == 0 || input.size(-1) != own.length)
    fail("[SplitDropout] the input has shape {}, but this rank has {} of the {} features",
         input.shape(), own.length, features_);
  const Placement* placement = placement_of(input);
  if ((placement != nullptr && !placement->is_part) || mesh_.tensor().size() == 1)
    return dropout(input, p_, is_training());
  const Placement split = split_over(mesh_.tensor(), input.shape().size() - 1, own);
  return dropout(with_placement(input.view(input.shape()), &split), p_, is_training());
}

}  // namespace lockstep::dist
