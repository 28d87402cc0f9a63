#pragma once

// Builds the bytes of NPY files, good and bad, for the tests of the NPY and NPZ readers.

#include "support/support.hpp"

namespace test {

inline std::string little_endian(std::uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> 8 * i);
  return text;
}

inline std::string npy_with_header(const std::string& header, const std::string& elements = "") {
  return std::string("\x93NUMPY\1\0", 8) + little_endian(header.size(), 2) + header + elements;
}

inline std::string npy_bytes(const std::string& type, const std::string& shape,
                             const std::string& elements = "") {
  return npy_with_header(
      "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }\n", elements);
}

/// Returns the path of a file that fuzz/make_seeds.py wrote with NumPy.
inline std::string numpy_file(const std::string& name) {
  return source_path("tests/fuzz/seeds/" + name);
}

/// Runs `body`, and returns true if it allocated no memory for a tensor.
template <class Body>
bool allocates_nothing(const Body& body) {
  lockstep::empty_cache();
  const std::int64_t before = lockstep::memory_stats().system_allocations;
  body();
  return lockstep::memory_stats().system_allocations == before;
}

}  // namespace test
