#pragma once

#include "support/support.hpp"

namespace test {

/// Returns the path of a file that reference/make_images.py drew.
inline std::string sample_image(const std::string& name) {
  return source_path("tests/fuzz/seeds/image/" + name);
}

}  // namespace test
