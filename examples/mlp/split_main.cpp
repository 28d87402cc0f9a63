// lockstep-mlp-split trains the same model as lockstep-mlp, but splits each replica over several
// ranks, with tensor parallelism, a pipeline or both.

#include <lockstep/lockstep.hpp>

#include "program.hpp"
#include "train.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// Builds the same layers as `make_model`, divided over the mesh. The Linear layers alternate
/// between column-parallel and row-parallel, and each stage gets an equal share of them, in order.
dist::Pipeline make_split_model(const Flags& flags, const ModelSpec& spec,
                                const dist::DeviceMesh& mesh) {
  const std::vector<std::int64_t> widths = spec.widths();
  const int linears = static_cast<int>(widths.size()) - 1;
  require_layers_for_stages(flags, spec.hidden);
  dist::Pipeline net(mesh);
  for (int i = 0; i < linears; ++i) {
    const int stage = i * flags.mesh.pipeline / linears;
    const bool is_last = i + 1 == linears;
    const bool by_columns = flags.mesh.tensor > 1 && i % 2 == 0;
    const auto append = [&](auto layer) {
      if (flags.shard == common::Sharding::Full) {
        net.append(dist::FullySharded(std::move(layer), mesh.data()), stage);
      } else {
        net.append(std::move(layer), stage);
      }
    };

    nn::Linear whole(widths[i], widths[i + 1]);
    if (flags.mesh.tensor == 1) {
      append(std::move(whole));
    } else if (by_columns) {
      append(dist::ColumnParallelLinear(whole, mesh, {.gather_output = is_last}));
    } else {
      append(dist::RowParallelLinear(whole, mesh));
    }
    if (is_last) break;
    net.append(nn::ReLU(), stage);
    if (spec.dropout > 0 && by_columns)
      net.append(dist::SplitDropout(spec.dropout, widths[i + 1], mesh), stage);
    if (spec.dropout > 0 && !by_columns) net.append(nn::Dropout(spec.dropout), stage);
  }
  return net;
}

void run_rank(const Flags& flags, const Data& data, const dist::ProcessGroup& world) {
  const Plan plan = make_plan(flags, data);
  const dist::DeviceMesh mesh(world, flags.mesh);
  dist::Pipeline net = make_split_model(flags, plan.data.spec, mesh);
  const ForwardBackward through_stages = [&](common::ParallelModel& model, const Tensor& x,
                                             const Tensor& y, const common::Criterion& loss) {
    return net.forward_backward(model, x, y, loss, {.micro_batches = flags.accumulate});
  };
  train_or_evaluate(plan, net, {.world = world, .replicas = mesh.data()},
                    flags.mesh.pipeline > 1 ? through_stages : nullptr);
}

}  // namespace
}  // namespace mlp

int main(int argc, char** argv) {
  return mlp::run_program(mlp::Program::Split, argc, argv, mlp::run_rank);
}
