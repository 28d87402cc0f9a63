#include "trainee.hpp"

namespace strategies {

using namespace lockstep;

namespace {

dist::Pipeline make_net(const Plan& plan, const dist::DeviceMesh& mesh) {
  manual_seed(0);
  dist::Pipeline net(mesh);
  for (int i = 0; i < plan.layers; ++i) {
    const int stage = i * plan.pipeline / plan.layers;
    nn::Linear whole(plan.width, plan.width);
    if (plan.shard == Shard::Full) {
      net.append(dist::FullySharded(std::move(whole), mesh.data(), {.overlap = plan.overlap}),
                 stage);
    } else if (plan.tensor == 1) {
      net.append(std::move(whole), stage);
    } else if (i % 2 == 0) {
      net.append(dist::ColumnParallelLinear(whole, mesh), stage);
    } else {
      net.append(dist::RowParallelLinear(whole, mesh), stage);
    }
    if (i + 1 < plan.layers) net.append(nn::ReLU(), stage);
  }
  return net;
}

}  // namespace

Plan Plan::with_size(int new_layers, std::int64_t new_width, std::int64_t new_rows) const {
  Plan sized = *this;
  sized.layers = new_layers;
  sized.width = new_width;
  sized.rows = new_rows;
  sized.micro_batches = pipeline > 1 ? 4 * pipeline : 1;
  return sized;
}

Trainee::Trainee(const Plan& plan, const dist::ProcessGroup& world, double bucket_cap_mb)
    : mesh(world, {.tensor = plan.tensor, .pipeline = plan.pipeline}),
      net(make_net(plan, mesh)),
      plan_(plan),
      model_(net, mesh.data(),
             {.bucket_cap_mb = bucket_cap_mb,
              .sharded = plan.shard != Shard::None,
              .comm_hook = plan.compress ? dist::bf16_compress_hook : nullptr}),
      x_(randn({plan.rows, plan.width})),
      y_(x_.argmax(1)) {
  if (plan.shard == Shard::None) {
    optimizer = std::make_unique<optim::AdamW>(net.parameters());
  } else {
    optimizer = std::make_unique<dist::ShardedOptimizer<optim::AdamW>>(net.parameters());
  }
}

void Trainee::step() {
  const auto loss = [](const Tensor& outputs, const Tensor& y) {
    return cross_entropy(outputs, y);
  };
  optimizer->zero_grad();
  if (plan_.pipeline > 1) {
    net.forward_backward(model_, x_, y_, loss,
                         {.micro_batches = plan_.micro_batches, .overlap = plan_.overlap});
  } else {
    model_.backward(loss(model_(x_), y_), plan_.rows);
  }
  optimizer->step();
}

}  // namespace strategies
