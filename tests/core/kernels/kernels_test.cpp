// Checks the kernels of the device under test against their definitions.

#include <cmath>

#include "core/kernels/all_kernels.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("matrix products match the definition in every layout") {
  // Use small integers, so that the product is exact in any order of summation.
  const auto small_integers = [](const Shape& shape, DType dtype) {
    return (here(randn(shape)) * 3).to(DType::Int64).to(dtype);
  };
  const auto layouts = [&](std::int64_t rows, std::int64_t columns, DType dtype) {
    return std::vector{small_integers({rows, columns}, dtype),
                       small_integers({columns, rows}, dtype).transpose(0, 1),
                       small_integers({rows, columns + 3}, dtype).slice(1, 3),
                       small_integers({rows, 2 * columns}, dtype).slice(1, 0, 2 * columns, 2),
                       small_integers({columns}, dtype).expand({rows, columns})};
  };
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const Shape& size : {Shape{1, 1, 1}, {1, 5, 3}, {4, 1, 3}, {4, 5, 1}, {9, 70, 131}}) {
      for (const Tensor& a : layouts(size[0], size[1], dtype)) {
        for (const Tensor& b : layouts(size[1], size[2], dtype)) {
          CHECK(gap(matmul(a, b), (a.unsqueeze(2) * b).sum(1)) == 0);
        }
      }
    }
  }
}

TEST_CASE("long float32 sums do not lose small terms") {
  // A sum kept in float32 would stop growing at 2^24, where adding 1 no longer changes it.
  const Tensor terms = here(ones({100'001, 2}));
  terms[0].fill_(1 << 24);
  CHECK(terms.sum().item() == 2 * ((1 << 24) + 100'000));
  CHECK(values(terms.sum(0)) == Numbers(2, (1 << 24) + 100'000));
}

TEST_CASE("NaN and infinity pass through as in PyTorch") {
  const Tensor special = here(tensor<double>({NAN, -INFINITY, INFINITY, -1}));
  CHECK(gap(relu(special), Numbers{NAN, 0, INFINITY, 0}, {.non_finite = true}) == 0);
  CHECK(values(special == special) == Numbers{0, 1, 1, 1});
  CHECK(special.flatten().argmax().item() == 0);
  CHECK(here(tensor<double>({1, 7, NAN, 9})).argmax().item() == 2);
  CHECK(here(tensor({1, 7, 7})).argmax().item() == 1);
  CHECK(special.to(DType::Int64).to_vector<std::int64_t>() ==
        std::vector<std::int64_t>{INT64_MIN, INT64_MIN, INT64_MIN, -1});
}

TEST_CASE("elementwise ops and copies work in every dtype, at every alignment") {
  for (const DType dtype :
       {DType::Bool, DType::UInt8, DType::Int64, DType::Float32, DType::Float64}) {
    const Tensor row = here(arange(40)).to(dtype);
    for (const int start : {0, 1, 3}) {
      const Tensor x = row.slice(0, start);
      Numbers squares;
      Numbers below;
      for (const double value : values(x)) {
        squares.push_back(dtype == DType::UInt8 ? std::fmod(value * value, 256) : value * value);
        below.push_back(value < 1 ? 1 : 0);
      }
      CHECK(values(x * x) == squares);
      CHECK(values(x < x[-1].clone().fill_(1)) == below);
    }
  }
}

TEST_CASE("sums over any dimension match the definition") {
  for (const Shape& shape : {Shape{3, 700, 33}, {2, 20'000, 1}, {70, 3, 5}}) {
    const Tensor x = here(arange(shape[0] * shape[1] * shape[2])).view(shape);
    const double n = shape[1];
    // Along dimension 1, the elements form an arithmetic sequence, whose sum has a closed form.
    CHECK(gap(x.sum(1), x.select(1, 0).to(DType::Float64) * n + shape[2] * n * (n - 1) / 2) == 0);
  }
}

TEST_CASE("ops along rows match their definitions at every width") {
  const auto results = [](const Tensor& input, const Tensor& labels, bool by_definition) {
    const Tensor x = input.clone().requires_grad_();
    const Tensor probabilities = exp(x) / exp(x).sum(1).unsqueeze(1);
    const Tensor centred = x - x.mean(1).unsqueeze(1);
    const Tensor nll = -log(probabilities).gather(1, labels.unsqueeze(1)).sum();
    std::vector<Tensor> parts =
        by_definition
            ? std::vector{probabilities, log(probabilities),
                          centred / sqrt(square(centred).mean(1).unsqueeze(1) + 1), nll}
            : std::vector{softmax(x, 1), log_softmax(x, 1), layer_norm(x, {x.size(1)}, {}, {}, 1),
                          cross_entropy(x, labels, {.reduction = Reduction::Sum})};
    for (std::size_t i = 0; i < 4; ++i) {
      x.set_grad({});
      parts[i].backward(i < 3 ? cos(input) : Tensor(), {.retain_graph = true});
      parts.push_back(x.grad());
    }
    return parts;
  };
  for (const std::int64_t width : {1, 7, 8, 9, 16, 23, 70}) {
    INFO("width ", width);
    const Tensor x = here(randn({3, width}));
    const Tensor labels = here(tensor<std::int64_t>({0, width / 2, width - 1}));
    const std::vector<Tensor> found = results(x, labels, false);
    const std::vector<Tensor> expected = results(x.to(DType::Float64), labels, true);
    for (std::size_t i = 0; i < found.size(); ++i)
      CHECK(allclose(found[i], expected[i], {.rtol = 1e-5, .atol = 1e-5}));
  }
}

TEST_CASE("softmax sees a huge value, a mask and a NaN wherever in the row they are") {
  constexpr std::int64_t kWidth = 19;
  const Tensor diagonal = here(arange(kWidth) == arange(kWidth).unsqueeze(1));
  const Tensor hot = diagonal.to(DType::Float32);
  CHECK(gap(softmax(hot * 1e30, 1), hot) == 0);
  CHECK(gap(softmax(hot.masked_fill(~diagonal, -INFINITY), 1), hot) == 0);
  CHECK(isnan(softmax(hot.masked_fill(diagonal, NAN), 1)).all().item() == 1);
}

TEST_CASE("a data set on the device is gathered there") {
  const data::TensorDataset dataset(here(arange(12)).view({3, 4}).transpose(0, 1),
                                    here(arange(4.0)));
  const auto [rows, numbers] = dataset.get_batch(std::vector<std::int64_t>{3, 0, 3});
  CHECK(rows.device() == device());
  CHECK(values(rows) == Numbers{3, 7, 11, 0, 4, 8, 3, 7, 11});
  CHECK(values(numbers) == Numbers{3, 0, 3});
}
