// Crops, flips and conversions of images. resize.cpp has `resize`.

#include <algorithm>
#include <cmath>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/transforms.hpp>

namespace lockstep::data {

using namespace detail;

namespace {

/// A batch is refused, because all its images would get the same random choice.
Size2 size_of_image(const char* op, const Tensor& image) {
  const Array& array = array_of(op, image);
  if (array.dim() != 3 || array.numel() == 0)
    fail("[{}] the image has shape {}; it must be [C, H, W], and not empty", op, array.shape());
  return {array.size(1), array.size(2)};
}

void require_crop_size(const char* op, Size2 size) {
  if (size.height < 1 || size.width < 1)
    fail("[{}] the size is {} by {}; both must be 1 or more", op, size.height, size.width);
}

float draw_between(const char* op, double low, double high) {
  const auto draw = [&](Generator& generator, const Generator::Rows& /*rows*/) {
    return generator.uniform({}, DType::Float32, low, high);
  };
  return *draw_noise(op, {}, std::nullopt, draw).data<float>();
}

/// Draws one of 0, 1, ..., `last`.
std::int64_t draw_up_to(const char* op, std::int64_t last) {
  const auto draw = [&](Generator& generator, const Generator::Rows& /*rows*/) {
    return generator.integers({}, 0, last + 1);
  };
  return *draw_noise(op, {}, std::nullopt, draw).data<std::int64_t>();
}

/// Rounds halves to the even neighbour, as Python does.
std::int64_t round_to_even(double value) { return std::llrint(value); }

/// Returns a part of random area and proportions, for `random_resized_crop`.
Tensor random_part(const char* op, const Tensor& image, const RandomResizedCropOptions& options) {
  const auto [height, width] = size_of_image(op, image);
  const auto [least_ratio, greatest_ratio] = options.ratio;
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const double area =
        static_cast<double>(height * width) * draw_between(op, options.scale[0], options.scale[1]);
    const double ratio = std::exp(draw_between(op, std::log(static_cast<float>(least_ratio)),
                                               std::log(static_cast<float>(greatest_ratio))));
    const Size2 part(round_to_even(std::sqrt(area / ratio)),
                     round_to_even(std::sqrt(area * ratio)));
    if (part.height < 1 || part.height > height || part.width < 1 || part.width > width) continue;
    const std::int64_t top = draw_up_to(op, height - part.height);
    return crop(image, top, draw_up_to(op, width - part.width), part);
  }
  // No attempt fitted, so take the largest part in the middle that has allowed proportions.
  const Size2 part(
      std::clamp<std::int64_t>(round_to_even(static_cast<double>(width) / least_ratio), 1, height),
      std::clamp<std::int64_t>(round_to_even(static_cast<double>(height) * greatest_ratio), 1,
                               width));
  return crop(image, (height - part.height) / 2, (width - part.width) / 2, part);
}

}  // namespace

Tensor crop(const Tensor& image, std::int64_t top, std::int64_t left, Size2 size, Scalar fill) {
  const auto [height, width] = size_of_image("crop", image);
  require_crop_size("crop", size);
  const auto row = [end = height](std::int64_t y) { return std::clamp<std::int64_t>(y, 0, end); };
  const auto column = [end = width](std::int64_t x) { return std::clamp<std::int64_t>(x, 0, end); };
  Tensor inside = image.slice(1, row(top), row(top + size.height))
                      .slice(2, column(left), column(left + size.width));
  if (Size2(inside.size(1), inside.size(2)) == size) return inside;

  Tensor padded = full({image.size(0), size.height, size.width}, fill,
                       {.dtype = image.dtype(), .device = image.device()});
  if (inside.numel() == 0) return padded;
  const std::int64_t y = row(top) - top, x = column(left) - left;
  padded.slice(1, y, y + inside.size(1)).slice(2, x, x + inside.size(2)).copy_(inside);
  return padded;
}

Tensor center_crop(const Tensor& image, Size2 size) {
  const Size2 whole = size_of_image("center_crop", image);
  require_crop_size("center_crop", size);
  const auto start = [](std::int64_t spare) {
    return spare < 0 ? spare / 2 : round_to_even(static_cast<double>(spare) / 2);
  };
  return crop(image, start(whole.height - size.height), start(whole.width - size.width), size);
}

Tensor random_crop(const Tensor& image, Size2 size, const RandomCropOptions& options) {
  constexpr const char* kOp = "random_crop";
  const Size2 whole = size_of_image(kOp, image), padding = options.padding;
  require_crop_size(kOp, size);
  if (padding.height < 0 || padding.width < 0)
    fail("[{}] the padding is {} by {}; both must be 0 or more", kOp, padding.height,
         padding.width);
  const Size2 padded(whole.height + 2 * padding.height, whole.width + 2 * padding.width);
  if (padded.height < size.height || padded.width < size.width) {
    fail("[{}] {} by {} pixels do not fit in {} by {}; resize the image first, or pad it more", kOp,
         size.height, size.width, padded.height, padded.width);
  }
  // As in torchvision, nothing is drawn if there is no choice.
  const std::int64_t top = padded == size ? 0 : draw_up_to(kOp, padded.height - size.height);
  const std::int64_t left = padded == size ? 0 : draw_up_to(kOp, padded.width - size.width);
  return crop(image, top - padding.height, left - padding.width, size, options.fill);
}

Tensor random_resized_crop(const Tensor& image, Size2 size,
                           const RandomResizedCropOptions& options) {
  constexpr const char* kOp = "random_resized_crop";
  for (const auto& [low, high] : {options.scale, options.ratio}) {
    if (!(low > 0 && low <= high && std::isfinite(high)))
      fail("[{}] {} to {} is not a range of positive numbers", kOp, low, high);
  }
  return resize(random_part(kOp, image, options), size, options.interpolation);
}

Tensor horizontal_flip(const Tensor& image) {
  const std::int64_t width = size_of_image("horizontal_flip", image).width;
  return image.index_select(2, arange(width - 1, -1, -1, {.device = image.device()}));
}

Tensor random_horizontal_flip(const Tensor& image, double p) {
  constexpr const char* kOp = "random_horizontal_flip";
  size_of_image(kOp, image);
  if (!(p >= 0 && p <= 1)) fail("[{}] p is {}; it must lie in [0, 1]", kOp, p);
  return draw_between(kOp, 0, 1) < p ? horizontal_flip(image) : image;
}

Tensor to_float(const Tensor& image) {
  if (const DType dtype = array_of("to_float", image).dtype(); dtype != DType::UInt8)
    fail("[to_float] the image is {}; it must be uint8", dtype);
  return image.to(DType::Float32) / 255;
}

Tensor normalize(const Tensor& image, const std::vector<double>& mean,
                 const std::vector<double>& std) {
  const Array& array = array_of("normalize", image);
  if (!is_floating_point(array.dtype()))
    fail("[normalize] the image is {}; convert it with to_float first", array.dtype());
  if (!std::ranges::all_of(std, [](double value) { return value > 0; }))
    fail("[normalize] every std must be positive");
  const auto per_channel = [&](const std::vector<double>& values) {
    if (array.dim() < 3 || (values.size() != 1 && std::ssize(values) != image.size(-3)))
      fail("[normalize] {} numbers do not fit the channels of shape {}", values.size(),
           array.shape());
    return tensor(values, {-1, 1, 1}).to(array.device(), array.dtype());
  };
  return (image - per_channel(mean)) / per_channel(std);
}

}  // namespace lockstep::data
