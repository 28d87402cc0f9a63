#pragma once

// The checks that the fuzz targets share. A reader must either load an input, or throw a
// lockstep::Error that names the file. Anything else, such as another exception or a sanitizer's
// report, is a finding.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <sys/mman.h>
#include <unistd.h>

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/core/device.hpp>
#include <lockstep/core/error.hpp>

namespace fuzz {

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "finding: %s\n", what);
  std::abort();
}

inline void check(const lockstep::Tensor& tensor) {
  require(tensor.is_contiguous(), "a tensor is not contiguous");
  if (tensor.dtype() != lockstep::DType::Bool) return;
  for (const std::uint8_t byte : tensor.to_vector<std::uint8_t>()) {
    require(byte <= 1, "a boolean is neither 0 nor 1");
  }
}

inline void check(const lockstep::StateDict& tensors) {
  for (const auto& [name, tensor] : tensors) check(tensor);
}

/// Writes `bytes` to a file in memory, and returns its path.
inline const std::string& file_with(std::string_view bytes) {
  static const int kFile = memfd_create("input", 0);
  static const std::string kPath = "/proc/self/fd/" + std::to_string(kFile);
  require(ftruncate(kFile, std::ssize(bytes)) == 0 &&
              pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input cannot be written");
  return kPath;
}

/// Calls `read` with the path of a file that holds the input. Returns false if it threw a proper
/// error.
template <class Read>
bool accepts(const std::uint8_t* bytes, std::size_t size, const Read& read) {
  const std::string& path = file_with({reinterpret_cast<const char*>(bytes), size});
  try {
    read(path);
    return true;
  } catch (const lockstep::Error& error) {
    const std::string_view text = error.what();
    require(text.find(path) != text.npos, error.what());
    for (const unsigned char letter : text) require(letter >= ' ', "a message has a control code");
    return false;
  }
}

/// Runs `load`, which returns a tensor or a `StateDict`, on the input and checks the result.
template <class Load>
int try_input(const std::uint8_t* bytes, std::size_t size, const Load& load) {
  accepts(bytes, size, [&](const std::string& path) { check(load(path)); });
  lockstep::empty_cache();
  return 0;
}

}  // namespace fuzz
