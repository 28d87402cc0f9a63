// Times a five-point stencil on a grid that the program owns. Usage: stencil-bench raw|op SIDE
// As an op, it is recorded for backward, and writes to a new tensor.

#include <lockstep/autograd/custom_op.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/from_blob.hpp>

#include "timing.hpp"

using namespace lockstep;

namespace {

/// Applies the Laplacian to the inner cells of a square grid, and sets the outer ones to 0.
[[gnu::noinline]] void laplacian(const float* in, float* out, std::int64_t side) {
  std::fill_n(out, side, 0);
  for (std::int64_t row = side; row < side * (side - 1); row += side) {
    out[row] = out[row + side - 1] = 0;
    for (std::int64_t i = row + 1; i < row + side - 1; ++i)
      out[i] = in[i - side] + in[i - 1] - 4 * in[i] + in[i + 1] + in[i + side];
  }
  std::fill_n(out + side * (side - 1), side, 0);
}

/// On a grid whose outer cells are held at 0, the stencil is its own transpose.
Tensor laplacian(const Tensor& grid) {
  return custom_op(
      "laplacian", {grid},
      [&](OpContext& /*op*/) {
        const Tensor dense = grid.contiguous();
        Tensor result = empty_like(dense);
        laplacian(dense.data<const float>(), result.data<float>(), grid.size(0));
        return result;
      },
      [](const OpContext& /*op*/, const Tensor& grad) { return std::vector{laplacian(grad)}; });
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int64_t side = bench::numbers(argc, argv, 2).at(0);
  std::vector<float> grid(side * side), result(grid.size());
  const bool is_raw = std::string(argv[1]) == "raw";
  bench::print_seconds(bench::seconds_for([&] {
    if (is_raw) return laplacian(grid.data(), result.data(), side);
    laplacian(from_blob(grid.data(), {side, side}).requires_grad_());
  }));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
