#pragma once

// An NPY file is a magic string, a version, the header's length, the header, and the elements.
// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

#include <lockstep/data/io/byte_source.hpp>
#include <lockstep/data/io/stored_type.hpp>

namespace lockstep::detail {

struct NpyHeader {
  StoredType type = {};
  bool is_uint64 = false;  ///< `type` is then Int64, which holds only the lower half of the range.
  std::endian order = {};
  bool fortran_order = false;
  Shape shape;
};

/// Leaves `content` at the first element. Refuses a shape that the rest cannot fill.
NpyHeader read_npy_header(const FilePart& part, ByteSource& content);

/// All that comes before the elements of a contiguous array.
std::string npy_header_bytes(DType dtype, const Shape& shape);

}  // namespace lockstep::detail
