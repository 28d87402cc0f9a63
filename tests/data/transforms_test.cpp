#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

Tensor augmented_image(const Tensor& image) {
  Tensor x = data::random_crop(image, {16, 24}, {.padding = {2, 3}, .fill = 9});
  x = data::random_horizontal_flip(data::random_resized_crop(x, {3, 4}));
  return data::normalize(data::to_float(x), {0.4, 0.5, 0.6}, {0.2, 0.3, 0.4});
}

}  // namespace

TEST_CASE("resize gives torchvision's pixels") {
  const StateDict torch = reference("transforms");
  const Tensor image = torch.at("image");
  const Tensor channels_last = image.permute({1, 2, 0}).contiguous().permute({2, 0, 1});
  for (const auto filter : {data::Interpolation::Bilinear, data::Interpolation::Bicubic}) {
    const StateDict expected =
        section(torch, filter == data::Interpolation::Bilinear ? "bilinear/" : "bicubic/");
    CHECK(gap(data::resize(image, 7, filter), expected.at("shorter")) == 0);
    CHECK(gap(data::resize(channels_last, {21, 5}, filter), expected.at("mixed")) == 0);
    CHECK(gap(data::resize(image.slice(0, 1), {3, 40}, filter), expected.at("wider").slice(0, 1)) ==
          0);
    CHECK(gap(data::resize(data::to_float(image), {6, 9}, filter), expected.at("float")) <= 1e-6);
  }
  const Tensor part = data::crop(channels_last, 2, 3, {9, 11});
  CHECK(gap(data::resize(part, {4, 11}), data::resize(part.contiguous(), {4, 11})) == 0);
}

TEST_CASE("crops and flips are torchvision's, from the same seed") {
  const StateDict torch = reference("transforms");
  const Tensor image = torch.at("image");
  CHECK(gap(data::center_crop(image, {4, 7}), torch.at("centre")) == 0);
  CHECK(gap(data::center_crop(image, {20, 5}), torch.at("centre_padded")) == 0);
  CHECK(values(data::crop(image, -5, 30, 1, 8)) == Numbers{8, 8, 8});
  manual_seed(0);
  for (int i = 0; i < 12; ++i) CHECK(gap(augmented_image(image), torch.at("augmented")[i]) <= 1e-6);
  CHECK(gap(data::random_resized_crop(image, 4, {.scale = {2, 3}, .ratio = {0.5, 0.6}}),
            torch.at("no_fit")) == 0);
}

TEST_CASE("an image is augmented alike on any ranks and workers, and after a resume") {
  const data::Transformed<1> images(
      data::TensorDataset(reference("transforms").at("image").unsqueeze(0).expand({8, 3, 17, 26})),
      [](const auto& sample) { return std::array{augmented_image(sample[0])}; });
  manual_seed(0);
  const data::DataLoader alone(images, data::RandomSampler(8), {.batch_size = 8});
  const Tensor all = (*alone.epoch(1).begin())[0];
  CHECK(gap(all[0], all[1]) > 0.1);
  const data::DataLoader second(images, data::DistributedSampler(8, 2, 1),
                                {.batch_size = 2, .num_workers = 2});
  CHECK(gap((*second.epoch(1, 1).begin())[0], all.slice(0, 5, 8, 2)) == 0);
}

TEST_CASE("transforms refuse what they cannot do") {
  const Tensor image = zeros({3, 4, 4}, {.dtype = DType::UInt8});
  CHECK_ERROR(data::resize(image.to(DType::Int64), 2), "must be uint8 or float32");
  CHECK_ERROR(data::resize(image, 0), "1 or more");
  CHECK_ERROR(data::center_crop(image, {1, 0}), "[center_crop] the size is 1 by 0");
  CHECK_ERROR(data::random_crop(image, 5), "do not fit in 4 by 4");
  CHECK_ERROR(data::random_horizontal_flip(image.unsqueeze(0)), "must be [C, H, W]");
  CHECK_ERROR(data::random_resized_crop(image, 2, {.scale = {1, 0.5}}), "not a range");
  CHECK_ERROR(data::to_float(zeros({1})), "must be uint8");
  CHECK_ERROR(data::normalize(image, {0}, {1}), "to_float first");
  CHECK_ERROR(data::normalize(zeros({1, 2, 2}), {0, 0, 0}, {1}), "3 numbers do not fit");
  CHECK_ERROR(data::normalize(zeros({1, 2, 2}), {0}, {0}), "positive");
}
