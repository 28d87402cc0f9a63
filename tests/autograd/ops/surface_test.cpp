#include <cmath>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("long rows give what the definitions give") {
  manual_seed(0);
  const Tensor x = (here(randn({3, 700})) * 3).to(DType::Float64).requires_grad_();
  const Tensor seed = here(randn({3, 700}));
  const Tensor labels = here(tensor({699, 0, 300}));
  const Tensor log_shares = x - log(exp(x).sum(1, true));
  const std::vector<std::pair<Tensor, Tensor>> pairs{
      {softmax(x, 1), exp(log_shares)},
      {log_softmax(x, 1), log_shares},
      {layer_norm(x, {700}), (x - x.mean(1, true)) / sqrt(x.var(1, {0, true}) + 1e-5)},
      {cross_entropy(x, labels, {.label_smoothing = 0.1}),
       -0.9 * log_shares.gather(1, labels.unsqueeze(1)).mean() - 0.1 * log_shares.mean()}};
  const auto gradient_of = [&](const Tensor& y) {
    x.set_grad({});
    (y * seed).sum().backward({}, {.retain_graph = true});
    return x.grad();
  };
  for (const auto& pair : pairs) {
    CHECK(gap(pair.first, pair.second) <= 1e-12);
    CHECK(gap(gradient_of(pair.first), gradient_of(pair.second)) <= 1e-11);
  }
  const Tensor ties = here(zeros({2, 700}));
  ties.slice(1, 299, 700, 100).fill_(1);
  ties[1].slice(0, 555).fill_(NAN);
  CHECK(values(ties.argmax(1)) == Numbers{299, 555});
  CHECK(values(ties.argmin(1)) == Numbers{0, 555});
}

TEST_CASE("an embedding's gradient counts every use of a row") {
  const Tensor table = here(zeros({37, 3})).requires_grad_();
  const Tensor indices = arange(37).expand({20, 37}).flatten().slice(0, 0, 700);
  embedding(here(indices), table).sum().backward();
  CHECK(gap(table.grad(), (18 + (arange(37) < 34)).unsqueeze(1).expand({37, 3})) == 0);
}

TEST_CASE("a bad index or argument is refused by name") {
  const Tensor x = here(ones({2, 3}));
  CHECK_ERROR(values(embedding(here(tensor({2})), x)), "[embedding] index 2 is out of range");
  CHECK_ERROR(values(x.index_select(1, here(tensor({-1})))), "[index_select] index -1 is out");
  CHECK_ERROR(values(x.gather(1, here(tensor({3}, {1, 1})))), "[gather] index 3 is out of range");
  CHECK_ERROR(x.gather(1, here(tensor({0, 0, 0}, {3, 1}))), "must fit within [2, 3]");
  CHECK_ERROR(x.index_select(0, x[0]), "they must be int64");
  CHECK_ERROR(where(x, x, x), "it must be bool");
  CHECK_ERROR(x[0].masked_fill(x > 0, 1), "does not broadcast to [3]");
  CHECK_ERROR(x.to(DType::Int64).masked_fill(x > 0, -INFINITY), "cannot hold -inf");
  CHECK_ERROR(x.slice(1, 0, 0).max(), "[max] dimension 0 of shape [0] has no elements");
  CHECK_ERROR(x.split_with_sizes({1, 1}, 1), "add up to the 3 of dimension 1");
  CHECK_ERROR(layer_norm(x, {2}), "does not end in [2]");
  CHECK_ERROR(matmul(here(ones({2, 2, 3})), here(ones({3, 3, 2}))), "do not broadcast");
  CHECK_ERROR(dropout(x, 1.5), "must lie in [0, 1]");
}

TEST_CASE("integer and bool tensors keep their dtype, and mixes are promoted") {
  const Tensor n = here(tensor({-2, 3}));
  CHECK(values(n.pow(3)) == Numbers{-8, 27});
  for (const Tensor& kept : {n.pow(3), abs(n), n.clamp(0, 1), n.max(), n.masked_fill(n > 0, 7)})
    CHECK(kept.dtype() == DType::Int64);
  CHECK(tril(here(ones({2, 2})) > 0).dtype() == DType::Bool);
  CHECK(where(n > 0, n, 0.5).dtype() == DType::Float32);
  CHECK(values(cat({n, here(tensor({0.5F}))})) == Numbers{-2, 3, 0.5});
  CHECK(values(stack({(n > 0).any(), (n > 0).all(), (n != 0).all()})) == Numbers{1, 0, 1});
  CHECK(values(eye(2, {.device = device()})) == Numbers{1, 0, 0, 1});
  CHECK(values(arange(5, 0, -2, {.device = device()})) == Numbers{5, 3, 1});
}

TEST_CASE("a constant row's std has a gradient of 0, and bytes clamp to any bounds") {
  const Tensor x = variable({1, 1, 1});
  x.std().backward();
  CHECK(values(x.grad()) == Numbers{0, 0, 0});
  CHECK(values(here(tensor<std::uint8_t>({1, 250})).clamp(-1, 300)) == Numbers{1, 250});
}

TEST_CASE("allclose is PyTorch's") {
  const Tensor x = here(tensor<double>({1, INFINITY}));
  CHECK(allclose(x * (1 + 9e-6), x));
  CHECK_FALSE(allclose(x * (1 + 2e-5), x));
  CHECK_FALSE(allclose(here(ones({2})), x));
  CHECK_FALSE(allclose(x * NAN, x * NAN));
  CHECK(allclose(x * NAN, x * NAN, {.equal_nan = true}));
}

TEST_CASE("a user's op takes part in backward, and gradcheck finds its mistakes") {
  const auto product = [](double slip) {
    return [slip](const std::vector<Tensor>& in) {
      const auto forward = [&](OpContext& op) {
        op.saved = in;
        return in[0] * in[1];
      };
      return custom_op("product", in, forward, [slip](const OpContext& op, const Tensor& grad) {
        return std::vector{grad * op.saved[1],
                           op.needs_input_grad[1] ? grad * op.saved[0] * slip : Tensor()};
      });
    };
  };
  const std::vector inputs{variable({1, 2, 3, 4}, {2, 2}), variable({5, 6})};
  CHECK(gradcheck(product(1), inputs));
  CHECK_FALSE(inputs[0].grad().defined());
  CHECK_FALSE(gradcheck(product(1.01), inputs, {.raise_exception = false}));
  CHECK_ERROR(gradcheck(product(2), inputs), "element 0 of input 1 is 2 by backward");
  CHECK_ERROR(gradcheck(product(1), {inputs[0].to(DType::Float32), inputs[1]}), "need float64");
  CHECK_ERROR(gradcheck(product(1), {inputs[0].detach()}), "nothing to check");

  const Tensor changed = inputs[1].clone();
  const Tensor result = product(1)({inputs[0], changed});
  changed += 1;
  CHECK_ERROR(result.sum().backward(), "product saved a tensor of shape [2], which += then");
  const auto returning = [&](const std::vector<Tensor>& gradients) {
    custom_op(
        "mine", {inputs[1]}, [&](OpContext&) { return inputs[1]; },
        [&](const OpContext&, const Tensor&) { return gradients; })
        .sum()
        .backward();
  };
  CHECK_ERROR(returning({}), "[mine] backward returned 0 gradients for 1 inputs");
  CHECK_ERROR(returning({here(ones({3}))}), "returned shape [3] for input 0");
}

TEST_CASE("bfloat16 rounds to the nearest, and ties to even") {
  const Tensor x = here(tensor<float>({257, 259, 257.5, -INFINITY, NAN, 3.4e38F}));
  CHECK(gap(x.to(DType::BFloat16), Numbers{256, 260, 258, -INFINITY, NAN, INFINITY},
            {.non_finite = true}) == 0);
  // The number is not rounded first: 3 times 256 would be 768.
  CHECK((here(full({1}, 3.0)).to(DType::BFloat16) * 257).item() == 772);
  CHECK(here(ones({1000})).to(DType::BFloat16).sum().item() == 1000);
}

TEST_CASE("under autocast products are bfloat16, and losses and gradients float32") {
  manual_seed(0);
  nn::Sequential net{nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 4)};
  net.to(device());
  const Tensor x = here(randn({32, 8}));
  const Tensor y = x.slice(1, 0, 4).argmax(1);
  const auto gradients = [&](bool mixed) {
    net.zero_grad();
    const AutocastGuard guard(mixed);
    const Tensor logits = net(x);
    CHECK(logits.dtype() == (mixed ? DType::BFloat16 : DType::Float32));
    for (const Tensor& wide :
         {softmax(logits, 1), logits.sum(), layer_norm(logits, {4}), exp(logits)})
      CHECK(wide.dtype() == DType::Float32);
    cross_entropy(logits, y).backward();
    return net.parameters()[2].grad();
  };
  const Tensor mixed = gradients(true);
  CHECK(mixed.dtype() == DType::Float32);
  CHECK(gap(mixed, mixed.to(DType::BFloat16)) > 0);
  CHECK(gap(mixed, gradients(false)) > 0);
  CHECK(gap(mixed, gradients(false)) < 2e-3);
  CHECK_FALSE(is_autocast_enabled());

  net.to(DType::BFloat16);
  CHECK_ERROR(optim::SGD(net.parameters()).step(), "use an AutocastGuard");
}
