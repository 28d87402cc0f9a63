#include "image_data.hpp"

#include <lockstep/lockstep.hpp>

#include "../common/idx_images.hpp"

namespace mlp {

using namespace lockstep;

ArraySet read_images(const std::string& folder) {
  const auto [train, test] = common::read_idx_images(folder);
  return {{train.path, train.images, train.labels}, {test.path, test.images, test.labels}};
}

ArraySet generate_images() {
  constexpr std::int64_t kClasses = 10;
  constexpr std::int64_t kPixels = 784;
  manual_seed(2026);
  const Tensor patterns = rand({kClasses, kPixels}) * 30;
  const auto make = [&](std::int64_t per_class) {
    const Tensor images = zeros({per_class, kClasses, kPixels}, {.dtype = DType::UInt8});
    for (std::int64_t i = 0; i < per_class; ++i) {
      images[i].copy_(patterns + rand({kClasses, kPixels}).square().square() * 225);
    }
    return Arrays{"generated", images.flatten(0, 1),
                  arange(kClasses).expand({per_class, -1}).flatten()};
  };
  return {make(1000), make(200)};
}

}  // namespace mlp
