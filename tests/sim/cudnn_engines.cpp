// The simulated cuDNN's engines. They all run the same plain loops, and then make the errors that
// their numerical notes allow. So a test sees a wrong result if an unsuitable engine was chosen.

#include <algorithm>
#include <bit>

#include "bfloat16.hpp"
#include "cudnn.hpp"
#include "traffic.hpp"

namespace sim::dnn {
namespace {

bool engines_are_withheld = false;

bool has_note(const Engine& engine, cudnnBackendNumericalNote_t note) {
  return std::ranges::count(engine.notes, note) > 0;
}

/// Calls `visit` with the positions in x, w and y of every product in the convolution.
template <class Visit>
void for_each_product(const Convolution& c, const Visit& visit) {
  const auto [filters, channels, kernel_height, kernel_width] = c.w.sizes;
  const std::int64_t filters_per_group = filters / (c.x.sizes[1] / channels);
  const auto at = [](const Tensor& t, auto n, auto channel, auto row, auto column) {
    return n * t.strides[0] + channel * t.strides[1] + row * t.strides[2] + column * t.strides[3];
  };
  for (std::int64_t y = 0; y < c.y.elements(); ++y) {
    const std::int64_t k = y % filters;
    const std::int64_t q = y / c.y.strides[3] % c.y.sizes[3];
    const std::int64_t p = y / c.y.strides[2] % c.y.sizes[2];
    const std::int64_t n = y / c.y.strides[0];
    for (std::int64_t r = 0; r < kernel_height; ++r) {
      for (std::int64_t s = 0; s < kernel_width; ++s) {
        const std::int64_t row = p * c.stride[0] - c.padding[0] + r * c.dilation[0];
        const std::int64_t column = q * c.stride[1] - c.padding[1] + s * c.dilation[1];
        if (row < 0 || row >= c.x.sizes[2] || column < 0 || column >= c.x.sizes[3]) continue;
        const std::int64_t x = at(c.x, n, k / filters_per_group * channels, row, column);
        const std::int64_t w = c.flips_kernel
                                   ? at(c.w, k, 0, kernel_height - 1 - r, kernel_width - 1 - s)
                                   : at(c.w, k, 0, r, s);
        for (std::int64_t i = 0; i < channels; ++i) visit(x + i, w + i, y);
      }
    }
  }
}

/// What the engine adds to each element of its result.
double error_of(const Engine& engine) {
  if (has_note(engine, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC))
    return 0.25 * static_cast<double>(1 + machine().counters.convolutions % 3);
  const bool is_imprecise = has_note(engine, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) ||
                            has_note(engine, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) ||
                            has_note(engine, CUDNN_NUMERICAL_NOTE_FFT) ||
                            has_note(engine, CUDNN_NUMERICAL_NOTE_WINOGRAD);
  return is_imprecise ? 0.25 : 0;
}

template <class T, class Sum>
void compute(const Engine& engine, const Convolution& c, const Addresses& addresses,
             Operation& operation) {
  count_launch("convolution",
               (c.x.elements() + c.w.elements() + c.y.elements()) * std::int64_t{sizeof(T)});
  const bool tf32 = std::is_same_v<T, float> && has_note(engine, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  const auto load = [&](const Tensor& tensor, const void* address) {
    operation.reads(address, tensor.elements() * sizeof(T));
    const auto* first = static_cast<const T*>(address);
    std::vector<Sum> values(first, first + tensor.elements());
    if (!tf32) return values;
    for (Sum& value : values) {
      const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
      value = std::bit_cast<float>((bits + 0x1000) & ~0x1fffU);
    }
    return values;
  };
  const auto store = [&](const std::vector<Sum>& sums, void* address) {
    operation.writes(address, sums.size() * sizeof(T));
    const auto error = static_cast<Sum>(error_of(engine));
    auto* out = static_cast<T*>(address);
    for (std::size_t i = 0; i < sums.size(); ++i)
      out[i] = Sum(c.alpha) * sums[i] + error + (c.beta == 0 ? Sum{0} : Sum(c.beta) * out[i]);
  };

  const bool writes_y = c.pass == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
  const bool writes_x = c.pass == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
  const bool writes_w = !writes_y && !writes_x;
  auto x = writes_x ? std::vector<Sum>(c.x.elements()) : load(c.x, addresses.x);
  auto w = writes_w ? std::vector<Sum>(c.w.elements()) : load(c.w, addresses.w);
  auto y = writes_y ? std::vector<Sum>(c.y.elements()) : load(c.y, addresses.y);
  if (writes_y) {
    for_each_product(c, [&](auto i, auto j, auto k) { y[k] += x[i] * w[j]; });
    store(y, addresses.y);
  } else if (writes_x) {
    for_each_product(c, [&](auto i, auto j, auto k) { x[i] += y[k] * w[j]; });
    store(x, addresses.x);
  } else {
    for_each_product(c, [&](auto i, auto j, auto k) { w[j] += y[k] * x[i]; });
    store(w, addresses.w);
  }
}

}  // namespace

std::vector<const Engine*> suggested_engines(const Convolution& convolution,
                                             cudnnBackendHeurMode_t mode) {
  // The unsuitable engines come first. The odd workspace sizes expose a caller that does not round.
  static const std::vector<Engine> kFast{
      {{CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
      {{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}},
      {{CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}},
      {{CUDNN_NUMERICAL_NOTE_FFT}},
      {{CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4}},
      {.notes = {}, .workspace_bytes = std::int64_t{1} << 40},
      {.notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, .channel_multiple = 8, .workspace_bytes = 1001},
      {.notes = {}, .channel_multiple = 2, .workspace_bytes = 77}};
  static const Engine kGeneral{};
  if (engines_are_withheld) return {};
  if (mode == CUDNN_HEUR_MODE_FALLBACK) return {&kGeneral};
  std::vector<const Engine*> engines;
  if (convolution.x.type == CUDNN_DATA_DOUBLE) return engines;
  for (const Engine& engine : kFast) engines.push_back(&engine);
  return engines;
}

void run_engine(const Engine& engine, const Convolution& convolution, const Addresses& addresses,
                cudaStream_t stream) {
  ++machine().counters.convolutions;
  Operation operation("a convolution", stream);
  // Spoil the workspace first, which exposes a caller that keeps an operand there.
  if (engine.workspace_bytes > 0) {
    operation.writes(addresses.workspace, engine.workspace_bytes);
    std::memset(addresses.workspace, 0xff, engine.workspace_bytes);
  }
  if (convolution.x.type == CUDNN_DATA_DOUBLE) {
    compute<double, double>(engine, convolution, addresses, operation);
  } else if (convolution.x.type == CUDNN_DATA_FLOAT) {
    compute<float, float>(engine, convolution, addresses, operation);
  } else if (convolution.x.type == CUDNN_DATA_BFLOAT16) {
    compute<BFloat16, float>(engine, convolution, addresses, operation);
  } else {
    fault("a convolution of that type is not simulated");
  }
}

}  // namespace sim::dnn

void sim::withhold_engines(bool withhold) {
  const std::scoped_lock lock(machine().mutex);
  dnn::engines_are_withheld = withhold;
}
