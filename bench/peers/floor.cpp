// Measures the floor, a lower bound on the time of an MLP's training step. It runs only the step's
// matrix products, directly in oneDNN, and one pass of SGD with momentum. It has no biases,
// activations or loss, and allocates nothing while it is timed.
//
//     floor-bench ROWS WIDTH WIDTH...

#include <cstdlib>
#include <memory>
#include <random>
#include <stdexcept>

#include <oneapi/dnnl/dnnl.h>

#include "../timing.hpp"

namespace {

/// A row-major matrix of random values, aligned to 64 bytes as a framework's tensors are.
struct Matrix {
  Matrix(std::int64_t rows, std::int64_t columns) : rows(rows), columns(columns) {
    static std::minstd_rand generator(std::random_device{}());
    std::uniform_real_distribution<float> values(-0.05F, 0.05F);
    std::generate_n(data.get(), rows * columns, [&] { return values(generator); });
  }

  std::int64_t rows;
  std::int64_t columns;
  std::unique_ptr<float, decltype(&std::free)> data{
      static_cast<float*>(std::aligned_alloc(64, (rows * columns / 16 + 1) * 64)), &std::free};
};

/// Computes `out = a * b`. A form of 'T' transposes that operand, and 'N' does not.
void multiply(char a_form, const Matrix& a, char b_form, const Matrix& b, const Matrix& out) {
  if (dnnl_sgemm(a_form, b_form, out.rows, out.columns, a_form == 'T' ? a.rows : a.columns, 1,
                 a.data.get(), a.columns, b.data.get(), b.columns, 0, out.data.get(),
                 out.columns) != dnnl_success) {
    throw std::runtime_error("oneDNN refused a product");
  }
}

struct Layer {
  Layer(std::int64_t rows, std::int64_t in, std::int64_t out)
      : weight(out, in),
        gradient(out, in),
        momentum(out, in),
        output(rows, out),
        output_gradient(rows, out) {}

  void update() const {
    // The gradients are arbitrary, so a tiny learning rate keeps the weights from overflowing.
    constexpr float kRate = 1e-12F;
    float* w = weight.data.get();
    float* m = momentum.data.get();
    const float* g = gradient.data.get();
    for (std::int64_t i = 0; i < weight.rows * weight.columns; ++i) {
      m[i] = 0.9F * m[i] + g[i];
      w[i] -= kRate * m[i];
    }
  }

  Matrix weight, gradient, momentum, output, output_gradient;
};

double time_step(const std::vector<std::int64_t>& numbers) {
  const Matrix input(numbers.at(0), numbers.at(1));
  std::vector<Layer> layers;
  for (std::size_t i = 2; i < numbers.size(); ++i)
    layers.emplace_back(input.rows, numbers[i - 1], numbers[i]);
  const auto input_of = [&](std::size_t i) -> const Matrix& {
    return i == 0 ? input : layers[i - 1].output;
  };
  return bench::seconds_for([&] {
    for (std::size_t i = 0; i < layers.size(); ++i)
      multiply('N', input_of(i), 'T', layers[i].weight, layers[i].output);
    for (std::size_t i = layers.size(); i-- > 0;) {
      const Layer& layer = layers[i];
      multiply('T', layer.output_gradient, 'N', input_of(i), layer.gradient);
      if (i > 0)
        multiply('N', layer.output_gradient, 'N', layer.weight, layers[i - 1].output_gradient);
    }
    for (const Layer& layer : layers) layer.update();
  });
}

}  // namespace

int main(int argc, char** argv) {
  try {
    bench::print_seconds(time_step(bench::numbers(argc, argv, 1)));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "floor-bench ROWS WIDTH WIDTH...: %s\n", error.what());
    return 2;
  }
}
