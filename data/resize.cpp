// Resizing with antialiasing. Each new pixel is a weighted mean of the old pixels near it. When an
// image shrinks, the filter widens by the same factor, so that every old pixel counts. The filter
// is separable, so one pass changes the width and another the height.

#include <algorithm>
#include <cmath>
#include <type_traits>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/transforms.hpp>

namespace lockstep::data {

using namespace detail;

namespace {

/// Bytes are summed in fixed point, with as many bits of fraction as Pillow uses.
constexpr int kFractionBits = 22;

/// The type of the weights and the sums for pixels of type `T`.
template <class T>
using PixelSum = std::conditional_t<std::is_same_v<T, float>, float, std::int32_t>;

float to_pixel(float sum) { return sum; }
std::uint8_t to_pixel(std::int32_t sum) {
  return std::clamp((sum + (1 << (kFractionBits - 1))) >> kFractionBits, 0, 255);
}

double filter_at(Interpolation interpolation, double distance) {
  const double x = std::abs(distance);
  if (interpolation == Interpolation::Bilinear) return std::max(1 - x, 0.0);
  // This is Keys's cubic, with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// The old pixels from `first` on that make one new pixel, and their weights.
template <class T>
struct FilterWindow {
  std::int64_t first = 0;
  std::vector<PixelSum<T>> weights;
};

template <class T>
std::vector<FilterWindow<T>> filter_windows(std::int64_t old_size, std::int64_t new_size,
                                            Interpolation interpolation) {
  const double scale = static_cast<double>(old_size) / static_cast<double>(new_size);
  const double widening = std::max(scale, 1.0);
  const double radius = (interpolation == Interpolation::Bilinear ? 1 : 2) * widening;
  std::vector<FilterWindow<T>> windows(new_size);
  std::vector<double> weights;
  for (std::int64_t i = 0; i < new_size; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    const auto first = std::max<std::int64_t>(std::llround(centre - radius), 0);
    const auto end = std::min<std::int64_t>(std::llround(centre + radius), old_size);
    weights.clear();
    double total = 0;
    for (std::int64_t old = first; old < end; ++old) {
      const double distance = (static_cast<double>(old) - centre + 0.5) / widening;
      total += weights.emplace_back(filter_at(interpolation, distance));
    }
    windows[i].first = first;
    for (const double weight : weights) {
      windows[i].weights.push_back(static_cast<PixelSum<T>>(
          std::is_same_v<T, float> ? weight / total
                                   : std::round(weight / total * (1 << kFractionBits))));
    }
  }
  return windows;
}

/// Resizes `kTogether` channels of one row, whose pixels are `channels` elements apart.
template <int kTogether, class T>
void resize_row(const T* in, const std::vector<FilterWindow<T>>& windows, std::int64_t channels,
                T* out) {
  for (const FilterWindow<T>& window : windows) {
    std::array<PixelSum<T>, kTogether> sums{};
    for (const T* pixel = in + window.first * channels; const auto weight : window.weights) {
      for (int c = 0; c < kTogether; ++c) sums[c] += weight * pixel[c];
      pixel += channels;
    }
    for (int c = 0; c < kTogether; ++c) out[c] = to_pixel(sums[c]);
    out += channels;
  }
}

// Both passes take [H, W, C] arrays in which each row is contiguous.

template <class T>
Array resize_width(const Array& in, std::int64_t width, Interpolation interpolation) {
  const auto windows = filter_windows<T>(in.size(1), width, interpolation);
  const std::int64_t channels = in.size(2);
  Array out = Array::empty({in.size(0), width, channels}, in.dtype());
  cpu::parallel_for(in.size(0), in.size(1) * channels, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t y = begin; y < end; ++y) {
      const T* old_row = in.data<T>() + y * in.strides()[0];
      T* new_row = out.data<T>() + y * width * channels;
      std::int64_t c = 0;
      for (; c + 3 <= channels; c += 3) resize_row<3>(old_row + c, windows, channels, new_row + c);
      for (; c < channels; ++c) resize_row<1>(old_row + c, windows, channels, new_row + c);
    }
  });
  return out;
}

template <class T>
Array resize_height(const Array& in, std::int64_t height, Interpolation interpolation) {
  const auto windows = filter_windows<T>(in.size(0), height, interpolation);
  const std::int64_t length = in.size(1) * in.size(2);
  Array out = Array::empty({height, in.size(1), in.size(2)}, in.dtype());
  const std::int64_t work = length * std::ssize(windows[0].weights);
  cpu::parallel_for(height, work, [&](std::int64_t begin, std::int64_t end) {
    std::vector<PixelSum<T>> sums;
    for (std::int64_t y = begin; y < end; ++y) {
      sums.assign(length, 0);
      for (std::int64_t old = windows[y].first; const auto weight : windows[y].weights) {
        const T* old_row = in.data<T>() + old++ * in.strides()[0];
        for (std::int64_t i = 0; i < length; ++i) sums[i] += weight * old_row[i];
      }
      std::ranges::transform(sums, out.data<T>() + y * length,
                             [](auto sum) { return to_pixel(sum); });
    }
  });
  return out;
}

template <class T>
Array resize_pixels(Array pixels, Size2 size, Interpolation interpolation) {
  if (!pixels.select(0, 0).is_contiguous()) pixels = kernels::contiguous(pixels);
  // Each pass rounds, so their order matters. This is Pillow's rule, which saves work on an image
  // that loses far more rows than columns.
  if (pixels.size(0) - size.height > std::max<std::int64_t>(2 * (pixels.size(1) - size.width), 0))
    pixels = resize_height<T>(pixels, size.height, interpolation);
  if (pixels.size(1) != size.width) pixels = resize_width<T>(pixels, size.width, interpolation);
  if (pixels.size(0) != size.height) pixels = resize_height<T>(pixels, size.height, interpolation);
  return pixels;
}

const Array& resizable_array(const Tensor& image) {
  const Array& array = array_of("resize", image);
  const bool has_pixel_type = array.dtype() == DType::UInt8 || array.dtype() == DType::Float32;
  if (array.dim() != 3 || array.numel() == 0 || !has_pixel_type || !array.device().is_cpu()) {
    fail(
        "[resize] the image is {} {} on {}; it must be uint8 or float32 [C, H, W] on the CPU, and "
        "not empty",
        array.dtype(), array.shape(), array.device());
  }
  return array;
}

}  // namespace

Tensor resize(const Tensor& image, Size2 size, Interpolation interpolation) {
  const Array pixels = resizable_array(image).permute({1, 2, 0});
  if (size.height < 1 || size.width < 1)
    fail("[resize] the size is {} by {}; both must be 1 or more", size.height, size.width);
  require_valid("resize", {pixels.size(2), size.height, size.width});
  const Array resized = pixels.dtype() == DType::UInt8
                            ? resize_pixels<std::uint8_t>(pixels, size, interpolation)
                            : resize_pixels<float>(pixels, size, interpolation);
  return wrap(resized.permute({2, 0, 1}));
}

Tensor resize(const Tensor& image, std::int64_t shorter_side, Interpolation interpolation) {
  const Array& array = resizable_array(image);
  const std::int64_t height = array.size(1), width = array.size(2);
  if (shorter_side < 1) fail("[resize] the size is {}; it must be 1 or more", shorter_side);
  require_valid("resize", {shorter_side, std::max(height, width)});
  const std::int64_t shorter = std::min(height, width);
  return resize(image, {height * shorter_side / shorter, width * shorter_side / shorter},
                interpolation);
}

}  // namespace lockstep::data
