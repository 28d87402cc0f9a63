// Takes the place of jpeg.cpp and png.cpp in a build without libjpeg and libpng.

#include <lockstep/data/images/decoders.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kNoDecoders =
    "cannot be read, because Lockstep was built without libjpeg and libpng; install libjpeg-dev "
    "and libpng-dev, or run ./run setup, and build again";

}  // namespace

DecodedImage decode_jpeg(const os::InputFile& file, const data::ReadImageOptions& /*options*/) {
  file.refuse(kNoDecoders);
}

DecodedImage decode_png(const os::InputFile& file, const data::ReadImageOptions& /*options*/) {
  file.refuse(kNoDecoders);
}

}  // namespace lockstep::detail
