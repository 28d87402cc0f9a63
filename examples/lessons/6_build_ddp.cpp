// Build DDP yourself: gradient hooks, buckets, overlap
//
// Adds one idea at a time, on a simulated slow link. Draws one step of each version, and one step
// of the library's DistributedDataParallel.

#include "lesson.hpp"
#include "timeline.hpp"

using namespace lesson;

/// Averages the gradients during backward. Every parameter must get a gradient in every pass.
struct MyDdp {
  dist::ProcessGroup world;
  std::int64_t bucket_bytes;
  bool overlap;

  std::vector<Tensor> bucket = {};  // Gradients that are ready, but have not been sent yet.
  std::int64_t bytes = 0;
  std::vector<std::pair<dist::Work, std::vector<Tensor>>> under_way = {};

  void attach(const nn::Module& model) {
    for (const Tensor& parameter : model.parameters()) {
      world.broadcast(parameter.detach(), 0);
      parameter.register_post_accumulate_grad_hook([this](const Tensor& p) { on_ready(p.grad()); });
    }
  }
  void on_ready(const Tensor& gradient) {
    if (bucket.empty() && under_way.empty()) at_end_of_backward([this] { finish(); });
    bucket.push_back(gradient);
    bytes += 4 * gradient.numel();
    if (bytes >= bucket_bytes) launch();
  }
  void launch() {
    const dist::Work work = world.all_reduce_async(pack(bucket), dist::ReduceOp::Avg);
    if (!overlap) work.wait();
    under_way.emplace_back(work, bucket);
    bucket.clear();
    bytes = 0;
  }
  void finish() {
    if (!bucket.empty()) launch();
    for (const auto& [work, gradients] : under_way) unpack(work.wait(), gradients);
    under_way.clear();
  }
};

struct Run {
  Tensor weights;
  Timeline last_step;
};

Run train(const char* title, nn::Sequential& model, const dist::ProcessGroup& world) {
  const TraceScope traced(title);
  optim::SGD optimizer(model.parameters(), {.lr = 0.1});
  std::vector<dist::TraceSpan> spans;
  for (int step = 0; step < 3; ++step) {
    const Batch batch = make_batch(1024, step).share_of(world);
    optimizer.zero_grad();
    world.barrier();
    const TraceScope traced_step("training step");
    const dist::Profiler profiler(world);
    loss_on(batch, model).backward();
    optimizer.step();
    spans = profiler.collect();
  }
  return {pack(model.parameters()), Timeline(spans)};
}

int main() {
  dist::spawn({.ranks = 2, .threads = 1, .link = "1Gbit,500us"}, [](dist::ProcessGroup& world) {
    const auto train_with = [&](const char* title, MyDdp ddp) {
      nn::Sequential model = make_model<nn::ReLU>(256, 9);
      ddp.attach(model);
      return train(title, model, world);
    };
    const Run hooks = train_with("Hooks", {.world = world, .bucket_bytes = 0, .overlap = false});
    const Run buckets = train_with("Hooks and buckets",
                                   {.world = world, .bucket_bytes = 512 << 10, .overlap = false});
    const Run overlap = train_with("Hooks, buckets and overlap",
                                   {.world = world, .bucket_bytes = 512 << 10, .overlap = true});

    nn::Sequential model = make_model<nn::ReLU>(256, 9);
    const dist::DistributedDataParallel ddp(model, world, {.bucket_cap_mb = 0.5});
    const Run library = train("DistributedDataParallel", model, world);
    if (world.rank() != 0) return;

    std::printf("One step over %s.\n", world.backend().c_str());
    std::printf("f forward   b backward   o optimizer   . waiting   # all-reduce\n\n");
    const double scale = std::max({hooks.last_step.seconds(), buckets.last_step.seconds(),
                                   overlap.last_step.seconds(), library.last_step.seconds()});
    hooks.last_step.print("Hooks", scale);
    buckets.last_step.print("Hooks and buckets", scale);
    overlap.last_step.print("Hooks, buckets and overlap", scale);
    library.last_step.print("DistributedDataParallel", scale);

    claim(hooks.last_step.transfers() == std::ssize(model.parameters()),
          "hooks alone pay the link's latency once for each parameter");
    claim(buckets.last_step.transfers() < hooks.last_step.transfers(), "buckets pay it less often");
    claim(equal(hooks.weights, buckets.weights) && equal(hooks.weights, overlap.weights),
          "neither buckets nor overlap change a bit of the result");
    claim(equal(overlap.weights, library.weights), "the library gets the same bits");
  });
  return exit_code;
}
