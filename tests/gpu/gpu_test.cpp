// Tests that apply only to a GPU. They run along with the shared tests, on real or simulated GPUs.

#include <future>
#include <map>

#include <lockstep/core/kernels/backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/backends/nccl/nccl_transport.hpp>
#include <lockstep/distributed/backends/shm/shm_transport.hpp>

#include "core/kernels/all_kernels.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("large kernels agree with the CPU's, and repeat their bits") {
  const StateDict on_cpu = run_kernels(Device::cpu());
  const StateDict on_gpu = run_kernels(device());
  CHECK(gap(run_kernels(device()), on_gpu) == 0);
  for (const auto& entry : on_gpu) {
    INFO(entry.first);
    CHECK(entry.second.device() == device());
    const Tensor expected = on_cpu.at(entry.first).detach();
    // A GPU fuses multiplications and additions, so a byte may round the other way.
    const double rounding =
        entry.first == "bytes" ? 1.01 / 255 : 1e-5 * gap(expected, zeros_like(expected));
    CHECK(gap(entry.second, expected) <= rounding);
  }
}

TEST_CASE("values and gradients cross between devices") {
  const Tensor large =
      arange(4'500'000);  // 36 MB, which is more than the pinned buffers hold together.
  CHECK(equal(here(large).to(Device::cpu()), large));

  const Tensor on_cpu = tensor({1.0F, 2.0F}).requires_grad_();
  const Tensor scale = full({}, 3.0).requires_grad_();
  (here(on_cpu) * scale).sum().backward();
  CHECK(on_cpu.grad().device().is_cpu());
  CHECK(values(on_cpu.grad()) == Numbers{3, 3});
  CHECK(scale.grad().item() == 3);
  CHECK_ERROR(here(on_cpu) + on_cpu, "and another on cpu");
}

TEST_CASE("batches of changing sizes arrive whole, from workers too") {
  const Tensor features = arange(3000).view({1000, 3});
  const Tensor flags = features.select(1, 0) > 100;
  for (const int workers : {0, 2}) {
    const data::DataLoader loader(data::TensorDataset(flags, features),
                                  data::SequentialSampler(1000),
                                  {.batch_size = 77, .device = device(), .num_workers = workers});
    std::vector<Tensor> seen_flags;
    std::vector<Tensor> seen_features;
    for (const auto& [flag, feature] : loader.epoch(0)) {
      seen_flags.push_back(flag);
      seen_features.push_back(feature);
    }
    CHECK(equal(cat(seen_flags), here(flags)));
    CHECK(equal(cat(seen_features), here(features)));
  }
}

TEST_CASE("a module's weights are the CPU's, and are saved and loaded from the GPU") {
  const TempFolder folder;
  manual_seed(1);
  const nn::Linear on_cpu(5, 3);
  manual_seed(1);
  data::save_safetensors(folder / "f", nn::Linear(5, 3, {.device = device()}).state_dict());
  nn::Linear loaded(5, 3);
  loaded.to(device());
  loaded.load_state_dict(data::load_safetensors(folder / "f"));
  CHECK(loaded.weight.device() == device());
  CHECK(gap(loaded.state_dict(), on_cpu.state_dict()) == 0);
}

TEST_CASE("an index out of range is reported by the next read, once, and spoils no weight") {
  const Tensor logits = here(zeros({2, 3})).requires_grad_();
  cross_entropy(logits, here(tensor({1, 1 << 30}))).backward();
  CHECK_ERROR(logits.grad().sum().item(), "the target of row 1 is 1073741824");
  CHECK(values(logits.grad()[1]) == Numbers{0, 0, 0});

  embedding(here(tensor({-1})), logits).sum().backward();
  CHECK_ERROR(logits.sum().item(), "[embedding] index -1 is out of range");
  CHECK(values(logits.grad()[1]) == Numbers{0, 0, 0});
}

TEST_CASE("TF32 is off until it is allowed") {
  const Tensor x = here(full({64, 64}, 1 + 0x1p-13));
  const auto error = [&] { return gap(matmul(x, eye(64, {.device = device()})), x); };
  CHECK(error() == 0);
  set_allow_tf32(true);
  CHECK(error() <= 0x1p-13);  // cuBLAS may use TF32, but need not.
  set_allow_tf32(false);
}

TEST_CASE("running out of memory says how much is free, and leaves the GPU usable") {
  const Text error = error_of([] { zeros({std::int64_t{1} << 42}, {.device = device()}); });
  CHECK(error == has("17592186044416 bytes were asked for"));
  CHECK(error == has(" are free"));
  CHECK(here(ones({3})).sum().item() == 3);
}

// A group of one does not use NCCL, so this test calls the NCCL transport directly.
TEST_CASE("NCCL starts, reduces and shuts down with one rank") {
  using namespace detail;
  const auto job = std::make_shared<JobStore>(1);
  const auto control = shm::connect({job, 0, std::chrono::minutes(2)});
  const auto transport = nccl::connect(*control, device(), "");
  const Array data = kernels::full({}, 7, DType::Float32, device());
  const CollectiveDesc call(CollectiveDesc::Kind::AllReduce, data, "a test");
  Stream& compute = backend(device()).compute_stream();
  transport->stream(call).wait(compute.record());
  transport->run(call, {data, data});
  compute.wait(transport->stream(call).record());
  transport->finish();
  float result = 0;
  kernels::to_host(data, &result);
  CHECK(result == 7);
}

TEST_CASE("another thread cannot read what a deferred step has yet to compute") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    const Tensor total = here(zeros({}));
    dist::StepGraph step(world, [&] {
      total += 1;
      std::async(std::launch::async, [&] { return total.item(); }).get();
    });
    step();
    step();
    CHECK_ERROR(step(), "another thread uses a tensor that the step is still computing");
    CHECK(total.item() == 3);
  });
}

TEST_CASE("a step whose tensors move about is not captured again and again") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    Tensor average = here(zeros({4}));
    const Tensor weights = here(ones({4}));
    dist::StepGraph step(world, [&] { average = average * 0.5 + weights; });
    for (int i = 0; i < 200; ++i) step();
    CHECK(values(average) == Numbers(4, 2));
    CHECK(step.replays() <= 30);
  });
}

TEST_CASE("a trace has the GPU's own times, also for a replayed step") {
  on_ranks(1, [](dist::ProcessGroup& world) {
    nn::Linear net(4, 4, {.device = device()});
    const dist::Profiler profiler(world);
    dist::StepGraph step(world, [&](const Tensor& x) { return net(x); });
    for (int i = 0; i < 5; ++i) step(here(ones({4})));
    std::map<std::string, int> on_gpu;
    for (const dist::TraceSpan& span : profiler.collect())
      on_gpu[span.name] += span.on_gpu && span.duration > 0 ? 1 : 0;
    CHECK(step.replays() > 0);
    CHECK(on_gpu["graph replay"] == step.replays());
    CHECK(on_gpu["deferred step"] == 1);
    CHECK(on_gpu["forward"] == 4 - step.replays());
  });
}
