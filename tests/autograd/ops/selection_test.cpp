// sort, topk, cumsum, multinomial and x[mask].

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/op_table.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

Tensor flags_of(const Numbers& numbers, const Shape& shape = {-1}) {
  return here(tensor(numbers).view(shape) != 0);
}

Tensor masked_cells(In x) { return x[0][flags_of({1, 0, 1, 0, 1, 1}, {2, 3})]; }

template <class T>
concept AddsThroughMask = requires(T x) { x[x] += 1; };
template <class T>
concept FillsThroughMask = requires(T x) { x[x].fill_(1); };
template <class T>
concept AssignsThroughMask = requires(T x) { x[x] = x[x]; };
static_assert(!AddsThroughMask<Tensor> && !FillsThroughMask<Tensor> && !AssignsThroughMask<Tensor>);

}  // namespace

TEST_CASE("sorting, running sums and masks agree with PyTorch") {
  check_op_table("selection",
                 {{"sort", [](In x) { return x[0].sort().values; }},
                  {"sort_columns_down", [](In x) { return x[0].sort(0, true).values; }},
                  {"sort_empty", [](In x) { return x[0].sort().values; }},
                  {"topk", [](In x) { return x[0].topk(2).values; }},
                  {"topk_smallest", [](In x) { return x[0].topk(2, 1, false).values; }},
                  {"cumsum", [](In x) { return x[0].cumsum(1); }},
                  {"cumsum_last", [](In x) { return x[0].cumsum(-1); }},
                  {"cumsum_empty", [](In x) { return x[0].cumsum(1); }},
                  {"mask_rows", [](In x) -> Tensor { return x[0][flags_of({1, 0, 1})]; }},
                  {"mask_cells", masked_cells},
                  {"mask_elements", masked_cells},
                  {"mask_none", [](In x) -> Tensor { return x[0][flags_of({0, 0, 0})]; }},
                  {"tied_embedding", [](In x) {
                     return linear(embedding(here(tensor({2, 0, 2, 2}).view({2, 2})), x[0]), x[0]);
                   }}});
}

TEST_CASE("sort keeps ties in order, and takes NaN for the largest") {
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64}) {
    const Tensor x = here(tensor(Numbers{1, NAN, 0.0, INFINITY, 1, -0.0, NAN, -2})).to(dtype);
    CHECK(values(x.sort().indices) == Numbers{7, 2, 5, 0, 4, 3, 1, 6});
    CHECK(values(x.sort(0, true).indices) == Numbers{1, 6, 3, 0, 4, 2, 5, 7});
    CHECK(values(x.topk(4).indices) == Numbers{1, 6, 3, 0});
    CHECK(values(x.topk(1, 0, false).indices) == Numbers{7});
  }
}

TEST_CASE("sort and topk agree with a stable sort, for any width and dtype") {
  manual_seed(1);
  for (const std::int64_t width : {1, 2, 3, 33, 300}) {
    for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int64, DType::Float32}) {
      const Tensor x = here(randint(0, 20, {2, width})).to(dtype);
      const auto [sorted, order] = x.sort(1, true);
      CHECK(sorted.dtype() == dtype);
      CHECK(order.dtype() == DType::Int64);
      const Numbers row = values(x[1]);
      Numbers expected(width);
      std::iota(expected.begin(), expected.end(), 0);
      std::ranges::stable_sort(expected, std::greater(),
                               [&](double i) { return row[static_cast<std::size_t>(i)]; });
      CHECK(values(order[1]) == expected);
      CHECK(equal(sorted, x.gather(1, order)));
      CHECK(equal(x.topk(width / 10 + 1).indices, order.slice(1, 0, width / 10 + 1)));
    }
  }
  // A double cannot tell these two apart.
  const std::int64_t big = std::int64_t{1} << 60;
  CHECK(values(here(tensor({big + 1, big})).sort().indices) == Numbers{1, 0});
}

TEST_CASE("sort and topk take empty tensors, and refuse bad arguments") {
  const Tensor x = here(ones({2, 3}));
  CHECK(x.topk(0).values.shape() == Shape{2, 0});
  CHECK(here(ones({2, 0})).sort().indices.shape() == Shape{2, 0});
  CHECK_ERROR(x.topk(4), "[topk] k is 4");
  CHECK_ERROR(x.topk(-1), "[topk] k is -1");
  CHECK_ERROR(x.sort(2), "[sort]");
  CHECK_ERROR(x.cumsum(2), "[cumsum]");
  CHECK_ERROR(Tensor().sort(), "[sort] the tensor is undefined");
}

TEST_CASE("cumsum counts in int64, and adds floats in double") {
  CHECK(values(flags_of({1, 0, 1, 1}).cumsum(0)) == Numbers{1, 1, 2, 3});
  const Tensor bytes = here(full({3}, 200, {.dtype = DType::UInt8})).cumsum(0);
  CHECK(bytes.dtype() == DType::Int64);
  CHECK(values(bytes) == Numbers{200, 400, 600});
  CHECK(here(ones({2, 0})).cumsum(1).shape() == Shape{2, 0});

  // These shapes take several levels of chunks on a GPU, and several bands on the CPU.
  for (const Shape& shape : {Shape{2, 1100, 2}, Shape{2, 35, 70}}) {
    const Tensor x = here(full(shape, 0.1)).requires_grad_();
    const Tensor counts = here(arange(1, shape[1] + 1, 1, {.dtype = DType::Float64})).unsqueeze(1);
    const Tensor sums = x.cumsum(1);
    CHECK(gap(sums, (counts * double{0.1F}).to(DType::Float32).expand(shape)) == 0);
    sums.sum().backward();
    CHECK(gap(x.grad(), (shape[1] + 1 - counts).expand(shape)) == 0);
  }
}

TEST_CASE("a mask chooses elements of any dtype, and makes a copy") {
  const Tensor x = here(arange(6).view({3, 2}));
  CHECK(values(x[x > 2]) == Numbers{3, 4, 5});
  CHECK(values(x[tensor({0, 1, 0}) != 0]) == Numbers{2, 3});
  CHECK(values(x[0]) == Numbers{0, 1});
  CHECK(x[x.sum() > 0].shape() == Shape{1, 3, 2});
  CHECK(x.slice(0, 0, 0)[flags_of({0}).slice(0, 0, 0)].shape() == Shape{0, 2});
  auto chosen = x[x > 3];
  chosen += 1;
  CHECK(values(chosen) == Numbers{5, 6});
  CHECK(x.sum().item() == 15);
  CHECK_ERROR(x[here(tensor({0, 1, 0}))], "[x[mask]] the mask is int64");
  CHECK_ERROR(x[flags_of({1, 0})], "the mask has shape [2]");
  CHECK_ERROR(x[(x > 0).unsqueeze(2)], "the mask has shape [3, 2, 1]");
}

TEST_CASE("multinomial draws what PyTorch draws from the same seed") {
  const StateDict expected = reference("multinomial");
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    manual_seed(2);
    const Tensor weights = here(rand({3, 50}, {.dtype = dtype}));
    for (const Tensor& given : {weights, weights[1]}) {
      for (const int count : {1, 5}) {
        for (const int replacement : {0, 1}) {
          const std::string key = to_string(dtype) + (given.dim() == 2 ? "/matrix/" : "/vector/") +
                                  std::to_string(count) + "/" + std::to_string(replacement);
          INFO(key);
          const Tensor drawn = given.multinomial(count, replacement != 0);
          CHECK(drawn.device() == device());
          CHECK(drawn.dtype() == DType::Int64);
          CHECK(gap(drawn, expected.at(key)) == 0);
        }
      }
    }
  }
}

TEST_CASE("multinomial follows the weights, and refuses bad ones") {
  manual_seed(4);
  const Tensor weights = here(tensor({0.0F, 1.0F, 0.0F, 3.0F, 0.0F})).to(DType::BFloat16);
  for (const Tensor& drawn :
       {weights.multinomial(2000, true), weights.expand({2000, 5}).multinomial(1)}) {
    CHECK(((drawn == 1) | (drawn == 3)).all().item() == 1);
    CHECK(std::abs((drawn == 3).sum().item() / 2000 - 0.75) < 0.04);  // Four standard deviations.
  }
  CHECK(values(weights.multinomial(2).sort().values) == Numbers{1, 3});
  CHECK(here(ones({0, 4})).multinomial(2).shape() == Shape{0, 2});
  CHECK_ERROR(weights.multinomial(3), "row 0 has 2 weights above 0, but the draws need 3");
  CHECK_ERROR(weights.multinomial(6), "cannot draw 6 of 5 positions without replacement");
  CHECK_ERROR((weights * 0).multinomial(3, true), "has 0 weights above 0");
  CHECK_ERROR((-weights).multinomial(1), "weight 1 of row 0 is -1");
  CHECK_ERROR((weights / 0).multinomial(1), "it must be finite");
  CHECK_ERROR(here(full({3}, 3e38)).multinomial(2, true), "overflows");
  CHECK_ERROR(here(tensor({1, 2})).multinomial(1), "[multinomial] the tensor is int64");
  CHECK_ERROR(here(ones({2, 2, 2})).multinomial(1), "a vector or a matrix");
}
