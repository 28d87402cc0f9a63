// The models of models.cpp in LibTorch. compare/peers.py compiles it against PyTorch's wheel.
//
//     libtorch_models time|losses MODEL SIZES...
//
// It calls the ops without modules, keeps images channels-last, and uses the fused optimizers. The
// weights and the batch are drawn in the same order as in torch_models.py.

#include <cmath>
#include <functional>

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include "../timing.hpp"

namespace {

using at::Tensor;
using Int = std::int64_t;
using Layer = std::function<Tensor(Tensor)>;

std::vector<Tensor> parameters;
bool is_training = true;

Tensor parameter(Tensor values) { return parameters.emplace_back(values.requires_grad_()); }

Tensor uniform(at::IntArrayRef shape, Int inputs) {
  return at::empty(shape).uniform_(-1 / std::sqrt(inputs), 1 / std::sqrt(inputs));
}

Layer sequence(std::vector<Layer> layers) {
  return [layers](Tensor x) {
    for (const Layer& layer : layers) x = layer(x);
    return x;
  };
}

Tensor relu(Tensor x) { return x.relu_(); }

Layer linear(Int in, Int out) {
  const Tensor weight = parameter(uniform({out, in}, in)), bias = parameter(uniform({out}, in));
  return [=](Tensor x) { return at::linear(x, weight, bias); };
}

Layer conv(Int in, Int out, Int kernel, Int stride = 1, bool is_resnet = false) {
  Tensor weight = uniform({out, in, kernel, kernel}, in * kernel * kernel);
  if (is_resnet) weight.normal_(0, std::sqrt(2.0 / (out * kernel * kernel)));
  weight = parameter(weight.to(at::TensorOptions(), false, false, at::MemoryFormat::ChannelsLast));
  return [=](Tensor x) { return at::conv2d(x, weight, {}, {stride}, {kernel / 2}); };
}

Layer batch_norm(Int width) {
  const Tensor weight = parameter(at::ones(width)), bias = parameter(at::zeros(width));
  return [=, mean = at::zeros(width), variance = at::ones(width)](Tensor x) {
    return at::batch_norm(x, weight, bias, mean, variance, is_training, 0.1, 1e-5, false);
  };
}

Layer small_cnn(Int w) {
  const Layer pool = [](Tensor x) { return at::max_pool2d(x, 2); };
  return sequence({conv(1, w, 3), pool, batch_norm(w), relu,          //
                   conv(w, 2 * w, 3), pool, batch_norm(2 * w), relu,  //
                   conv(2 * w, 4 * w, 3), batch_norm(4 * w), relu,
                   [](Tensor x) { return at::adaptive_avg_pool2d(x, {7, 7}).flatten(1); },
                   linear(4 * w * 49, 8 * w), relu,
                   [](Tensor x) { return at::dropout(x, 0.2, is_training); }, linear(8 * w, 10)});
}

Layer conv_and_norm(Int in, Int out, Int kernel, Int stride) {
  return sequence({conv(in, out, kernel, stride, true), batch_norm(out)});
}

Layer residual_block(Int in, Int out, Int stride) {
  const Layer residual =
      sequence({conv_and_norm(in, out, 3, stride), relu, conv_and_norm(out, out, 3, 1)});
  const Layer shortcut = stride > 1 ? conv_and_norm(in, out, 1, stride) : sequence({});
  return [=](Tensor x) { return residual(x).add_(shortcut(x)).relu_(); };
}

Layer resnet18(Int width) {
  std::vector<Layer> layers{conv_and_norm(3, width, 7, 2), relu,
                            [](Tensor x) { return at::max_pool2d(x, 3, 2, 1); }};
  for (int stage = 0; stage < 4; ++stage) {
    const Int out = width << stage, stride = stage == 0 ? 1 : 2;
    layers.push_back(residual_block(out / stride, out, stride));
    layers.push_back(residual_block(out, out, 1));
  }
  layers.push_back([](Tensor x) { return at::adaptive_avg_pool2d(x, {1, 1}).flatten(1); });
  layers.push_back(linear(8 * width, 1000));
  return sequence(layers);
}

Tensor gpt_weight(Int rows, Int columns, Int sums = 1) {
  return parameter(at::empty({rows, columns}).normal_(0, 0.02 / std::sqrt(sums)));
}

Layer gpt_linear(Int in, Int out, Int sums = 1) {
  const Tensor weight = gpt_weight(out, in, sums), bias = parameter(at::zeros(out));
  return [=](Tensor x) { return at::linear(x, weight, bias); };
}

Layer layer_norm(Int width) {
  const Tensor weight = parameter(at::ones(width)), bias = parameter(at::zeros(width));
  return [=](Tensor x) { return at::layer_norm(x, {width}, weight, bias); };
}

Layer gpt_block(Int width, Int blocks) {
  const auto attend = [heads = std::max<Int>(1, width / 64)](Tensor x) {
    std::vector<Tensor> qkv = x.chunk(3, -1);
    for (Tensor& part : qkv) part = part.unflatten(2, {heads, -1}).transpose(1, 2);
    const Tensor y = at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, true);
    return y.transpose(1, 2).flatten(2);
  };
  const Layer attention = sequence({layer_norm(width), gpt_linear(width, 3 * width), attend,
                                    gpt_linear(width, width, 2 * blocks)});
  const Layer mlp = sequence({layer_norm(width), gpt_linear(width, 4 * width),
                              [](Tensor x) { return at::gelu(x, "tanh"); },
                              gpt_linear(4 * width, width, 2 * blocks)});
  return [=](Tensor x) {
    x = x + attention(x);
    return x + mlp(x);
  };
}

Layer gpt2(Int width, Int blocks, Int vocabulary) {
  const Tensor tokens = gpt_weight(vocabulary, width), positions = gpt_weight(1024, width);
  std::vector<Layer> layers{[=](Tensor x) {
    return at::embedding(tokens, x) + at::embedding(positions, at::arange(x.size(1)));
  }};
  for (Int i = 0; i < blocks; ++i) layers.push_back(gpt_block(width, blocks));
  layers.push_back(layer_norm(width));
  layers.push_back([=](Tensor x) { return at::linear(x, tokens); });
  return sequence(layers);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<Int> n = bench::numbers(argc, argv, 3);
  const std::string work = argv[1], name = argv[2];
  at::globalContext().setFlushDenormal(true);
  at::manual_seed(0);
  Layer model;
  Tensor x, y;
  if (name == "gpt2") {
    model = gpt2(n.at(2), n.at(3), n.at(4));
    x = at::randint(n[4], {n[0], n[1]}, at::kLong);
    y = at::randint(n[4], {n[0], n[1]}, at::kLong);
  } else {
    const bool is_small = name == "cnn";
    model = is_small ? small_cnn(n.at(2)) : resnet18(n.at(2));
    x = at::rand({n[0], is_small ? 1 : 3, n[1], n[1]})
            .to(at::TensorOptions(), false, false, at::MemoryFormat::ChannelsLast);
    y = at::randint(is_small ? 10 : 1000, {n[0]}, at::kLong);
  }

  std::vector<Tensor> momenta, variances;
  for (const Tensor& each : parameters) {
    momenta.push_back(at::zeros_like(each));
    variances.push_back(at::zeros_like(each));
  }
  const std::vector<Tensor> steps(parameters.size(), at::zeros({}));
  const auto step = [&] {
    for (const Tensor& each : parameters) each.mutable_grad().reset();
    const Tensor loss = at::cross_entropy_loss(model(x).flatten(0, -2), y.flatten());
    loss.backward();

    const c10::NoGradGuard no_grad;
    std::vector<Tensor> gradients;
    for (const Tensor& each : parameters) gradients.push_back(each.grad());
    if (name == "resnet18") {
      at::_fused_sgd_(parameters, gradients, momenta, /*weight_decay=*/0, /*momentum=*/0.9,
                      /*lr=*/1e-4, /*dampening=*/0, /*nesterov=*/false, /*maximize=*/false,
                      /*is_first_step=*/false);
    } else {
      steps[0].add_(1);
      at::_fused_adamw_(parameters, gradients, momenta, variances, {}, steps, /*lr=*/1e-4,
                        /*beta1=*/0.9, /*beta2=*/0.999, /*weight_decay=*/0.01, /*eps=*/1e-8,
                        /*amsgrad=*/false, /*maximize=*/false);
    }
    return loss.item<double>();
  };

  if (work == "losses") {
    is_training = name != "cnn";
    for (int i = 0; i < 5; ++i) std::printf("%.7f%c", step(), i < 4 ? ' ' : '\n');
  } else {
    bench::print_seconds(bench::seconds_for(step, [](bool flag) { return flag; }, bench::kBrief));
  }
}
