#include <lockstep/data/byte_source.hpp>

namespace lockstep::detail {

std::unique_ptr<ByteSource> open_gzip(const os::InputFile& file) {
  file.refuse("is gzipped, and this build of Lockstep has no zlib; unpack it with gunzip first");
}

}  // namespace lockstep::detail
