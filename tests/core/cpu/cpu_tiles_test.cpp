// Checks the CPU's tiled loops and searches, on arrays that span several tiles and blocks.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/instruction_sets.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

/// Returns the positions of `row` in the order of a stable sort, in which a NaN is the largest.
Numbers stable_order(const Numbers& row, bool descending) {
  std::vector<std::size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::size_t i, std::size_t j) {
    const double low = row[descending ? j : i];
    const double high = row[descending ? i : j];
    return low < high || (std::isnan(high) && !std::isnan(low));
  });
  return {order.begin(), order.end()};
}

}  // namespace

TEST_CASE("a transposed copy is right for every element size, and around every tile's edge") {
  with_each_isa(detail::cpu::Isa::Portable, [] {
    for (const Shape& size : {Shape{3, 5}, {4, 9}, {16, 16}, {17, 33}, {135, 141}, {2100, 5}}) {
      const std::int64_t rows = size[0];
      const std::int64_t columns = size[1];
      Numbers expected(rows * columns);
      for (std::int64_t i = 0; i < rows * columns; ++i)
        expected[i] = static_cast<double>((i % columns * rows + i / columns) % 251);
      std::vector<std::uint8_t> stored(rows * columns);
      for (std::size_t i = 0; i < stored.size(); ++i) stored[i] = i % 251;
      for (const DType dtype : {DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64}) {
        INFO(size, " ", dtype);
        const Tensor x = tensor(stored, {columns, rows}).to(dtype).transpose(0, 1);
        CHECK(values(x.clone()) == expected);
        CHECK(values(x.to(DType::Float64)) == expected);
        CHECK(values(x + 0) == expected);
        const Tensor target = zeros({columns, rows}, {dtype}).transpose(0, 1);
        target += tensor(expected, size).to(dtype);
        CHECK(target.transpose(0, 1).to_vector<std::uint8_t>() == stored);
      }
    }
  });
}

TEST_CASE("operands that are broadcast or strided meet the right elements in every tile") {
  constexpr std::int64_t kPlanes = 3;
  for (const Shape& size : {Shape{70, 150}, {3, 4500}, {1500, 3}}) {
    const std::int64_t rows = size[0];
    const std::int64_t columns = size[1];
    const Tensor across =
        arange(2.0 * static_cast<double>(columns)).slice(0, 0, 2 * columns, 2) / 2;
    const Tensor down = (arange(rows) * columns).unsqueeze(1).to(DType::Float32);
    const Tensor planes = (arange(kPlanes) * rows * columns).view({-1, 1, 1}).to(DType::Float32);
    const Tensor spaced = full({kPlanes, rows, 2 * columns}, -1.0);
    const Tensor target = spaced.slice(2, 0, 2 * columns, 2).copy_(down + across);
    target += planes;
    CHECK(values(target) == values(arange(kPlanes * rows * columns)));
    CHECK(values(spaced.slice(2, 1, 2 * columns, 2)) == Numbers(target.numel(), -1));
  }
}

TEST_CASE("sorts and extremes of long rows treat ties, zeros and NaNs as a stable sort does") {
  const Tensor kinds =
      tensor<double>({-INFINITY, -300, -1e-3, -0.0, 0.0, 1e-3, 2, 300, INFINITY, NAN, -NAN});
  with_each_isa(detail::cpu::Isa::Portable, [&] {
    for (const DType dtype : {DType::Int64, DType::BFloat16, DType::Float32, DType::Float64}) {
      for (const std::int64_t count : {5, 8, 11}) {
        // The ends of the range come late, so that a search must get past its first block.
        const Tensor picks = cat({randint(3, 5, {300}), randint(0, count, {400})});
        const Tensor row = kinds.index_select(0, picks).to(dtype);
        const Numbers numbers = values(row);
        for (const bool largest : {false, true}) {
          const Numbers order = stable_order(numbers, largest);
          CHECK(values(row.sort(0, largest).indices) == order);
          CHECK(values(row.topk(9, 0, largest).indices) ==
                Numbers(order.begin(), order.begin() + 9));

          const auto nan = std::ranges::find_if(numbers, [](double x) { return std::isnan(x); });
          const double first =
              nan != numbers.end() ? static_cast<double>(nan - numbers.begin()) : order[0];
          const Tensor band = row.unsqueeze(1).expand({-1, 19}).clone();
          CHECK((largest ? row.argmax() : row.argmin()).item() == first);
          CHECK(values(largest ? band.argmax(0) : band.argmin(0)) == Numbers(19, first));
        }
      }
    }
  });
}
