#include <cmath>
#include <set>

#include "support/image_layouts.hpp"
#include "support/op_table.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Runs the op behind the batch norm layers. It uses `running`, a mean and a variance, if given.
Tensor batch_norm_of(const Tensor& x, const Tensor& weight = {}, const Tensor& bias = {},
                     const Tensor& running = {}) {
  const bool is_frozen = running.defined();
  return detail::batch_norm("batch_norm", x,
                            {weight,
                             bias,
                             is_frozen ? running[0] : Tensor(),
                             is_frozen ? running[1] : Tensor(),
                             !is_frozen,
                             0.1,
                             1e-5,
                             {}});
}

Tensor from_nhwc(const Tensor& x) { return as_if_convolved(x.permute({0, 3, 1, 2})); }

/// Normalises over `dims` with basic ops.
Tensor standardized_plainly(const Tensor& x, const Dims& dims) {
  const Tensor centred = x - x.mean(dims, true);
  return centred / sqrt(square(centred).mean(dims, true) + 1e-5);
}

/// Returns the bytes of the distinct storages that the ops of `forward` save for backward.
std::int64_t bytes_saved_by(const std::function<void()>& forward) {
  std::set<std::shared_ptr<detail::Storage>> storages;
  const detail::SavedTensorHooks hooks([&](const detail::Array& value) {
    storages.insert(value.shared_storage());
    return std::nullopt;
  });
  forward();
  std::int64_t bytes = 0;
  for (const auto& storage : storages) bytes += storage->bytes();
  return bytes;
}

}  // namespace

TEST_CASE("the normalisations and gelu_tanh have PyTorch's values and gradients") {
  check_op_table(
      "normalization",
      {
          {"batch_norm", [](In x) { return batch_norm_of(x[0], x[1], x[2]); }},
          {"batch_norm_channels_last",
           [](In x) { return batch_norm_of(from_nhwc(x[0]), x[1], x[2]); }},
          {"batch_norm_plain", [](In x) { return batch_norm_of(x[0]); }},
          {"batch_norm_frozen",
           [](In x) {
             return batch_norm_of(x[0], x[1], x[2],
                                  here(tensor({0.5F, -1.0F, 2.0F, 0.25F}, {2, 2})));
           }},
          {"group_norm", [](In x) { return group_norm(x[0], 2, x[1], x[2]); }},
          {"group_norm_channels_last", [](In x) { return group_norm(from_nhwc(x[0]), 2, x[1]); }},
          {"group_norm_plain", [](In x) { return group_norm(x[0], 1, {}, {}, 0.1); }},
          {"layer_norm_matrices", [](In x) { return layer_norm(x[0], {2, 2}, x[1], x[2]); }},
          {"layer_norm_bias_only", [](In x) { return layer_norm(x[0], {9}, {}, x[1]); }},
          {"rms_norm", [](In x) { return rms_norm(x[0], {9}, x[1], 1e-3); }},
          {"rms_norm_plain", [](In x) { return rms_norm(x[0], {2, 2}); }},
          {"rms_norm_no_rows", [](In x) { return rms_norm(x[0], {4}, x[1]); }},
          {"gelu_tanh", [](In x) { return gelu_tanh(x[0] * 3); }},
      });
}

TEST_CASE("gelu_tanh is relu for large inputs") {
  const Tensor x = here(tensor({-1e13F, -100.0F, 100.0F, 1e13F})).requires_grad_();
  gelu_tanh(x).sum().backward();
  CHECK(gap(x.grad(), Numbers{0, 0, 1, 1}) <= 1e-30);
  const Tensor huge = here(tensor({-3e38F, -1e20F, 1e20F, 3e38F, INFINITY}));
  CHECK(gap(gelu_tanh(huge), relu(huge), {.non_finite = true}) == 0);
}

TEST_CASE("the normalisation layers have PyTorch's results and state") {
  const StateDict stored = reference("normalization_layers");
  const auto check = [&](const std::string& name, nn::Layer&& layer) {
    INFO(name);
    layer.to(DType::Float64);
    layer.to(device());
    std::vector<Tensor> outputs;
    for (int i = 0; i < 3; ++i) {
      layer.train(i < 2);
      const Tensor x = here(stored.at("batches")[i]);
      outputs.push_back(layer(i == 0 ? x : as_if_convolved(x)));
    }
    StateDict found = layer.state_dict();
    found.insert("output", stack(outputs));
    CHECK(gap(found, section(stored, name + "/")) <= 1e-13);
  };
  check("BatchNorm2d", nn::BatchNorm2d(4, {.eps = 1e-3, .momentum = 0.3}));
  check("untracked", nn::BatchNorm2d(4, {.affine = false, .track_running_stats = false}));
  check("GroupNorm", nn::GroupNorm(2, 4));
  check("RMSNorm", nn::RMSNorm(3));
}

TEST_CASE("the fused norms equal their formulas on inputs of many chunks and bands") {
  manual_seed(0);
  for (const Shape& shape : {Shape{2, 4, 9, 33}, Shape{9, 2, 16, 33}, Shape{2, 1026, 1, 2}}) {
    const std::int64_t channels = shape[1];
    const auto random = [](const Shape& of) { return randn(of, {.dtype = DType::Float64}); };
    const Tensor x = random(shape).requires_grad_();
    const Tensor w = random({channels}).requires_grad_();
    const Tensor b = random({channels}).requires_grad_();
    const Tensor seed = random(shape);
    const auto outcome = [&](const Tensor& result) {
      for (const Tensor& leaf : {x, w, b}) leaf.set_grad({});
      const Tensor y = result.to(Device::cpu());
      y.backward(seed);
      return cat({y.detach().flatten(), x.grad().flatten(), w.grad(), b.grad()});
    };
    const auto plain = [&](const Tensor& z) {
      return outcome(z * w.view({-1, 1, 1}) + b.view({-1, 1, 1}));
    };
    const Tensor by_batch = plain(standardized_plainly(x, {0, 2, 3}));
    const Tensor by_group = plain(standardized_plainly(x.view({shape[0], 2, -1}), {2}).view(shape));
    for (const bool channels_last : {false, true}) {
      const auto input = [&] { return channels_last ? as_if_convolved(here(x)) : here(x); };
      CHECK(gap(outcome(batch_norm_of(input(), here(w), here(b))), by_batch) <= 1e-10);
      CHECK(gap(outcome(group_norm(input(), 2, here(w), here(b))), by_group) <= 1e-10);
    }
    const Tensor by_rows = layer_norm(here(x).transpose(1, 3), {channels}, here(w), here(b));
    CHECK(gap(outcome(by_rows.transpose(1, 3)), plain(standardized_plainly(x, {1}))) <= 1e-10);
  }
}

TEST_CASE("a large mean does not spoil a norm's variance") {
  const Tensor small = here(arange(32) - 10).view({4, 2, 2, 2});
  for (const auto& [dtype, mean] : {std::pair{DType::Float32, 1e6}, {DType::Float64, 1e14}}) {
    const Tensor x = small.to(dtype);
    CHECK(gap(batch_norm_of(x + mean), batch_norm_of(x)) <= 1e-6);
    CHECK(gap(group_norm(x + mean, 1), group_norm(x, 1)) <= 1e-6);
    CHECK(gap(layer_norm(x + mean, {2, 2}), layer_norm(x, {2, 2})) <= 1e-6);
  }
}

TEST_CASE("a norm saves only its input, its weight and its statistics") {
  const Tensor x = here(ones({8, 16, 4, 4})).requires_grad_();
  const Tensor images = as_if_convolved(x);
  nn::BatchNorm2d batch(16, {.device = device()});
  nn::LayerNorm layer({16, 4, 4}, {.device = device()});
  CHECK(bytes_saved_by([&] { batch(images); }) == 4 * (x.numel() + 3 * 16) + 8 * 3 * 16);
  CHECK(bytes_saved_by([&] { layer(x); }) == 4 * (x.numel() + 256 + 2 * 8));
  batch.eval();
  batch.weight.requires_grad_(false);
  batch.bias.requires_grad_(false);
  CHECK(bytes_saved_by([&] { batch(images); }) == 4 * 3 * 16);
  batch(images).sum().backward();
  const Tensor rstd = 1 / sqrt(batch.running_var + 1e-5);
  CHECK(gap(x.grad(), rstd.view({-1, 1, 1}).expand(x.shape())) <= 1e-6);
}

TEST_CASE("under autocast, BatchNorm2d keeps bfloat16 and the other norms return float32") {
  manual_seed(0);
  const Tensor x = as_if_convolved(here(randn({2, 4, 2, 3}))).to(DType::BFloat16);
  nn::BatchNorm2d narrow(4, {.device = device()});
  nn::BatchNorm2d wide(4, {.device = device()});
  const AutocastGuard autocast;
  const Tensor y = narrow(x);
  CHECK(y.dtype() == DType::BFloat16);
  CHECK(equal(y, wide(x.to(DType::Float32)).to(DType::BFloat16)));
  CHECK(gap(narrow.state_dict(), wide.state_dict()) == 0);
  y.sum().backward();
  CHECK(values(narrow.bias.grad()) == Numbers{12, 12, 12, 12});
  nn::BatchNorm1d rows(4, {.device = device()});
  for (const Tensor& other : {group_norm(x, 2), rms_norm(x, {3}), rows(x.flatten(2))})
    CHECK(other.dtype() == DType::Float32);

  wide.to(DType::BFloat16);
  const Tensor before = wide.running_mean.clone();
  wide(x + 8);
  CHECK(gap(wide.running_mean, before * 1.9 + 0.8) <= 0.02);
}

TEST_CASE("norms of no elements give zero gradients, and leave the running statistics") {
  for (const Shape& shape : {Shape{0, 2, 3, 3}, Shape{2, 2, 0, 3}}) {
    nn::BatchNorm2d batch(2, {.device = device()});
    nn::GroupNorm group(2, 2, {.device = device()});
    const Tensor x = here(ones(shape)).requires_grad_();
    group(batch(x)).sum().backward();
    CHECK(x.grad().shape() == shape);
    CHECK(values(cat({batch.weight.grad(), group.bias.grad()})) == Numbers{0, 0, 0, 0});
    CHECK(values(cat({batch.running_mean, batch.running_var})) == Numbers{0, 0, 1, 1});
    CHECK(batch.num_batches_tracked.item() == 1);
    batch.eval();
    CHECK(batch(x).shape() == shape);
  }
}

TEST_CASE("norms refuse bad input") {
  const Tensor x = here(ones({2, 4, 1, 1}));
  nn::BatchNorm2d batch(4, {.device = device()});
  CHECK_ERROR(batch(x[0]), "[BatchNorm2d] the input has shape [4, 1, 1]; it must be [N, 4, H, W]");
  CHECK_ERROR(batch(x.slice(0, 1)), "[BatchNorm2d] a batch of one row");
  CHECK_ERROR(batch(x.to(DType::UInt8)), "[BatchNorm2d] the tensor is uint8");
  CHECK(batch.num_batches_tracked.item() == 0);
  CHECK_ERROR(nn::BatchNorm2d(4, {.momentum = 2}), "[BatchNorm2d] eps is");
  CHECK_ERROR(nn::GroupNorm(3, 4), "4 channels cannot be split into 3 equal groups");
  CHECK_ERROR(nn::GroupNorm(1, 2)(x), "it must be [N, 2, ...]");
  CHECK_ERROR(group_norm(x, 0), "[group_norm] 4 channels cannot be split into 0");
  CHECK_ERROR(group_norm(x.flatten(), 1), "it must be [N, C, ...]");
  CHECK_ERROR(group_norm(x, 2, x), "the weight or bias has shape [2, 4, 1, 1], not [4]");
  CHECK_ERROR(rms_norm(x, {4}), "[rms_norm] the input's shape [2, 4, 1, 1] does not end in [4]");
  CHECK_ERROR(rms_norm(x, {1}, {}, -1), "[rms_norm] eps is -1");
}
