#pragma once

// As much of the zip format as NPZ files use: stored and deflated members, and zip64.

#include <vector>

#include <lockstep/data/io/byte_source.hpp>

namespace lockstep::detail {

struct ZipMember {
  FilePart part;  ///< Its name, and where its packed bytes lie.
  std::int64_t unpacked_size;
  std::uint32_t crc;
  bool deflated;
};

/// The members in the directory's order, without folders. They lie within the file, do not
/// overlap, and together are no decompression bomb.
std::vector<ZipMember> list_zip(const os::InputFile& file);

/// Reading up to the end verifies the member's size and checksum.
std::unique_ptr<ByteSource> open_member(const ZipMember& member);

}  // namespace lockstep::detail
