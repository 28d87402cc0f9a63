// Each tuned CUDA kernel against the CPU, on shapes at both sides of the limits that choose it.

#include <cmath>
#include <cstdlib>
#include <random>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cuda/divisor.hpp>
#include <lockstep/core/cuda/staged_product.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using Tensors = std::vector<Tensor>;

/// Checks that `compute` gives the same results on both devices, within `share` of their largest.
void check_against_cpu(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& compute,
                       double share = 0) {
  const auto run_on = [&](Device place) {
    Tensors placed;
    for (const Tensor& input : inputs) placed.push_back(input.to(place).clone());
    manual_seed(3);
    return compute(placed);
  };
  const Tensors expected = run_on(Device::cpu());
  const Tensors found = run_on(device());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result ", i, " of shape ", expected[i].shape(), " in ", expected[i].dtype());
    CHECK(found[i].dtype() == expected[i].dtype());
    CHECK(gap(found[i], expected[i]) <= share * gap(expected[i], zeros_like(expected[i])));
  }
}

/// Returns `y`, and the gradients of `leaves` for a fixed incoming gradient.
Tensors with_gradients(const Tensor& y, const Tensors& leaves) {
  y.backward(cos(arange(y.numel())).view(y.shape()).to(y.device(), y.dtype()));
  Tensors results{y.detach()};
  for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
  return results;
}

Tensor whole_numbers(const Shape& shape, DType dtype) { return randint(0, 100, shape).to(dtype); }

}  // namespace

TEST_CASE("a Divisor divides exactly, on both sides of 2^31") {
  constexpr std::int64_t kEdge = std::int64_t{1} << 31;
  std::vector<std::int64_t> numbers{
      1, 2, 3, 7, 768, 65537, kEdge / 2 + 1, kEdge - 1, kEdge, 2 * kEdge + 5};
  std::mt19937_64 random(1);
  for (int i = 0; i < 200; ++i)
    numbers.push_back(1 + static_cast<std::int64_t>(random() >> (30 + i % 32)));
  int wrong = 0;
  for (const std::int64_t divisor : numbers) {
    for (const std::int64_t near : numbers) {
      for (const std::int64_t index : {near - 1, near, near / divisor * divisor}) {
        const auto [quotient, remainder] = detail::cuda::Divisor(divisor).divide(index);
        wrong += quotient != index / divisor || remainder != index % divisor ? 1 : 0;
      }
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("copies, fills and elementwise ops agree with the CPU's for every kind of view") {
  const std::vector<std::function<Tensor(const Tensor&)>> views{
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return x.flatten().slice(0, 0, 1003); },
      [](const Tensor& x) { return x.flatten().slice(0, 1, 1003); },
      [](const Tensor& x) { return x.view({-1, 528}).slice(1, 1, 516); },
      [](const Tensor& x) { return x.slice(2, 16, 32); },
      [](const Tensor& x) { return x.slice(2, 0, 19); },
      [](const Tensor& x) { return x.slice(2, 0, 48, 2); },
      [](const Tensor& x) { return x.view({-1, 18}).slice(1, 0, 16); },
      [](const Tensor& x) { return x.transpose(1, 2); },
      [](const Tensor& x) { return x.slice(2, 3, 44).permute({2, 0, 1}); }};
  for (const DType dtype : {DType::UInt8, DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const auto& view : views) {
      check_against_cpu(
          {whole_numbers({2, 33, 48}, dtype), whole_numbers({2, 33, 48}, DType::Float32)},
          [&](const Tensors& in) {
            const Tensor x = view(in[0]);
            const Tensor written = in[1].clone();
            view(written).copy_(x.contiguous());
            const Tensor filled = in[0].clone();
            view(filled).fill_(7);
            return Tensors{written,
                           filled,
                           x.contiguous(),
                           x.to(DType::Float32),
                           x - x.select(0, 1),
                           x * x.slice(-1, 1, 2),
                           x + view(in[1]),
                           x / (x + 1),
                           x < 50};
          });
    }
  }
}

TEST_CASE("sums agree with the CPU's, and their bits do not depend on the alignment") {
  for (const Shape& shape :
       {Shape{5, 16, 12}, {3, 17, 4}, {2, 530, 44}, {9, 1024, 1}, {2, 1025, 1}, {2, 40, 6}}) {
    for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Int64})
      check_against_cpu({whole_numbers(shape, dtype)},
                        [](const Tensors& in) { return Tensors{in[0].sum(1)}; });
    const Tensor shifted =
        here(randn({1 + shape[0] * shape[1] * shape[2]}, {DType::Float64})).slice(0, 1).view(shape);
    CHECK(gap(shifted.sum(1), shifted.clone().sum(1)) == 0);
  }
}

TEST_CASE("ops along rows agree with the CPU's for a thread, a warp and a block") {
  for (const std::int64_t width : {16, 17, 1024, 1025}) {
    check_against_cpu(
        {randn({9, width}), randn({width})},
        [&](const Tensors& in) {
          const Tensor x = in[0].requires_grad_();
          const Tensor weight = in[1].requires_grad_();
          Tensors results = with_gradients(softmax(layer_norm(x, {width}, weight), 1), {x, weight});
          results.push_back(x.argmax(1));
          return results;
        },
        1e-5);
  }
}

TEST_CASE("argmax and argmin take the first NaN, or else the first of equal values") {
  for (const std::int64_t width : {9, 700, 2100}) {
    const Tensor x = randint(0, 4, {4, width}).to(DType::Float32);
    x[1].slice(0, width / 2).fill_(NAN);
    x[2].fill_(-INFINITY);
    check_against_cpu({x, randint(0, 4, {width, 3}) + (std::int64_t{1} << 60)},
                      [](const Tensors& in) {
                        return Tensors{in[0].argmax(1), in[0].argmin(1), in[1].argmax(0)};
                      });
  }
}

TEST_CASE("pooling and resampling agree with the CPU's, in packs and for many images") {
  const std::int64_t many = std::getenv("LOCKSTEP_TEST_LARGE") != nullptr ? 20001 : 101;
  for (const Shape& shape : {Shape{2, 7, 6, 16}, {2, 7, 6, 6}, {many, 7, 6, 16}}) {
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      check_against_cpu({whole_numbers(shape, dtype)}, [](const Tensors& in) {
        const Tensor x = in[0].requires_grad_().permute({0, 3, 1, 2});
        Tensors results;
        for (const Tensor& y : {max_pool2d(x, 3, {.stride = 2, .padding = 1}), avg_pool2d(x, 2),
                                interpolate(x, {.size = Size2{5, 9}})}) {
          in[0].set_grad({});
          y.backward(y.detach());
          results.insert(results.end(), {y.detach(), in[0].grad()});
        }
        return results;
      });
    }
  }
}

TEST_CASE("a padded product has the exact result, in every order of its operands") {
  const auto draw = [](const Shape& shape, bool is_transposed) {
    const Tensor stored =
        here(randint(-1, 2, is_transposed ? Shape{shape[0], shape[2], shape[1]} : shape))
            .to(DType::BFloat16);
    return is_transposed ? stored.transpose(1, 2) : stored;
  };
  const auto array = [](const Tensor& x) { return detail::array_of("test", x); };
  for (const Shape& size : {Shape{1, 8, 16, 13}, {1, 8, 13, 16}, {1, 13, 8, 8}, {2, 5, 11, 3}}) {
    for (const int order : {0, 1, 2, 3}) {
      const Tensor a = draw({size[0], size[1], size[2]}, order % 2 == 1);
      const Tensor b = draw({1, size[2], size[3]}, order / 2 == 1).expand({size[0], -1, -1});
      const Tensor bias = draw({1, 1, size[3]}, false).flatten();
      const Tensor expected = relu(matmul(a, b) + bias);
      const Tensor out = full_like(expected, NAN);
      CHECK_FALSE(detail::cuda::pays_to_pad(array(a), array(b)));
      detail::cuda::multiply_staged(detail::backend(device()), array(a), array(b), array(bias),
                                    true, array(out), /*pads=*/true);
      CHECK(gap(out, expected) == 0);
    }
  }
  const auto pays = [&](std::int64_t words) {
    const auto matrix = [](std::int64_t rows, std::int64_t columns) {
      return detail::Array::empty({1, rows, columns}, DType::BFloat16, device());
    };
    return detail::cuda::pays_to_pad(matrix(1024, 512), matrix(words, 512).transpose(1, 2));
  };
  CHECK(pays(2049));
  CHECK_FALSE(pays(2048));
}

TEST_CASE("cross-entropy in two passes agrees with the CPU's") {
  for (const std::int64_t classes : {10, 300, 2500}) {
    const Tensor logits = randn({5, classes}) * 4;
    logits[0].slice(0, 0, classes - 1).fill_(-INFINITY);
    logits[1] += 1000;
    const Tensor labels = tensor<std::int64_t>({classes - 1, 0, -100, 3, classes / 2});
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      check_against_cpu(
          {logits.to(dtype), labels, rand({classes})},
          [](const Tensors& in) {
            const Tensor x = in[0].requires_grad_();
            const CrossEntropyOptions options{
                .weight = in[2], .ignore_index = -100, .reduction = Reduction::None};
            return with_gradients(cross_entropy(x, in[1], options), {x});
          },
          dtype == DType::Float32 ? 1e-6 : 0x1p-8);
    }
    for (const double spoiler : {NAN, INFINITY}) {
      const Tensor spoilt = here(logits.to(DType::BFloat16));
      spoilt[3][5].fill_(spoiler);
      CHECK(std::isnan(cross_entropy(spoilt, here(labels), {.ignore_index = -100}).item()));
    }
  }
}

TEST_CASE("an embedding's gradient has the CPU's bits, however often a row is used") {
  for (const std::int64_t width : {1, 6, 8}) {
    for (const std::int64_t count : {128, 129, 700}) {
      const Tensor rows = (rand({count}).pow(4) * 90).to(DType::Int64);
      check_against_cpu({randn({100, width}), rows}, [](const Tensors& in) {
        const Tensor table = in[0].requires_grad_();
        return with_gradients(embedding(in[1], table), {table});
      });
    }
  }
  const Tensor table = here(zeros({3, 4})).requires_grad_();
  embedding(here(arange(200) - 2), table).sum().backward();
  CHECK_ERROR(table.sum().item(), "is out of range");
  CHECK(values(table.grad()) == Numbers(12, 1));
}

TEST_CASE("norms and dropout of channels-last images agree with the CPU's") {
  for (const std::int64_t channels : {6, 8, 72}) {
    for (const DType dtype : {DType::Float32, DType::BFloat16}) {
      const Tensors inputs{(randn({2, 13, 11, channels}) + 3).to(dtype), randn({channels}),
                           randn({channels})};
      check_against_cpu(
          inputs,
          [&](const Tensors& in) {
            for (const Tensor& input : in) input.requires_grad_();
            return with_gradients(group_norm(in[0].permute({0, 3, 1, 2}), 2, in[1], in[2]), in);
          },
          dtype == DType::Float32 ? 1e-5 : 0x1p-7);
      check_against_cpu(inputs, [](const Tensors& in) {
        return Tensors{dropout(in[0], 0.5),
                       dropout(max_pool2d(in[0].permute({0, 3, 1, 2}), 1), 0.5)};
      });
    }
  }
}
