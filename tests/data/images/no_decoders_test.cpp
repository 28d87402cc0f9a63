#include "../../support/support.hpp"

TEST_CASE("a build without the decoders names their packages") {
  CHECK_ERROR(lockstep::data::read_image(test::source_path("tests/fuzz/seeds/image/rgb.png")),
              "install libjpeg-dev and libpng-dev");
}
