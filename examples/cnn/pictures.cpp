#include "pictures.hpp"

#include <algorithm>

#include <lockstep/data/derived_datasets.hpp>
#include <lockstep/data/transforms.hpp>

namespace cnn {
namespace {

using namespace lockstep;

constexpr data::Interpolation kFilter = data::Interpolation::Bicubic;

Tensor middle_of(const Tensor& picture, const Preprocessing& steps) {
  // A thin strip would become huge when it is resized, so its ends are cut off first.
  const std::int64_t longest = 8 * std::min(picture.size(1), picture.size(2));
  const Tensor part = data::center_crop(
      picture, {std::min(picture.size(1), longest), std::min(picture.size(2), longest)});
  const auto side = static_cast<std::int64_t>(static_cast<double>(steps.size) / steps.crop);
  return data::center_crop(data::resize(part, side, kFilter), steps.size);
}

Tensor random_part_of(const Tensor& picture, const Preprocessing& steps, bool may_flip) {
  const Tensor part =
      data::random_resized_crop(picture, steps.size, {.scale = {0.5, 1}, .interpolation = kFilter});
  return may_flip ? data::random_horizontal_flip(part) : part;
}

/// Converts a whole batch at once, which is faster than converting each of its pictures.
class Normalized : public data::Dataset<2> {
 public:
  Normalized(Samples bytes, Preprocessing steps)
      : bytes_(std::move(bytes)), steps_(std::move(steps)) {}

  std::int64_t size() const override { return bytes_->size(); }
  Sample get(std::int64_t index) const override { return convert(bytes_->get(index)); }
  Sample get_batch(std::span<const std::int64_t> indices) const override {
    return convert(bytes_->get_batch(indices));
  }

 private:
  Sample convert(const Sample& sample) const {
    return {data::normalize(data::to_float(sample[0]), steps_.mean, steps_.std), sample[1]};
  }

  Samples bytes_;
  Preprocessing steps_;
};

}  // namespace

data::ReadImageOptions read_options(const Spec& spec) {
  return {.mode = spec.config.channels == 1 ? data::ImageMode::Gray : data::ImageMode::RGB,
          .min_size = 2 * spec.preprocessing.size};
}

Samples fitted(const Samples& samples, const Spec& spec, Augmentation augmentation) {
  using Sample = data::Dataset<2>::Sample;
  const auto fit = [augmentation, steps = spec.preprocessing,
                    channels = spec.config.channels](const Sample& sample) -> Sample {
    const Tensor picture =
        augmentation == Augmentation::None
            ? middle_of(sample[0], steps)
            : random_part_of(sample[0], steps, augmentation == Augmentation::Flip);
    return {picture.expand({channels, -1, -1}), sample[1]};
  };
  return std::make_shared<data::Transformed<2>>(samples, fit);
}

Samples normalized(const Samples& samples, const Spec& spec) {
  return std::make_shared<Normalized>(samples, spec.preprocessing);
}

}  // namespace cnn
