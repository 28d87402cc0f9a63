#pragma once

// An NPY file is a magic string, a version, the header's length, the header, and the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

#include <lockstep/data/io/byte_source.hpp>
#include <lockstep/data/io/stored_type.hpp>

namespace lockstep::detail {

struct NpyHeader {
  StoredType type = {};
  /// If this is set, `type` is Int64, and the caller must check that every value fits in an int64.
  bool is_uint64 = false;
  std::endian order = {};
  bool fortran_order = false;
  Shape shape;
};

/// Reads the header, and leaves `content` at the first element. Throws if the header is invalid, or
/// if the rest of `content` is too short for its shape.
NpyHeader read_npy_header(const FileOrMember& input, ByteSource& content);

/// Throws if an element of a uint64 array has become negative by being read as int64.
void require_fits_int64(const FileOrMember& input, const Array& array);

/// Returns the bytes that come before the elements in the NPY file of a contiguous array.
std::string npy_header_bytes(DType dtype, const Shape& shape);

}  // namespace lockstep::detail
