#pragma once

// What the targets share. A reader may accept an input or refuse it by the file's name; anything
// else, such as another exception or a sanitizer's report, is a finding.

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

/// Gives `load` the path of a file in memory that holds the input.
template <class Load>
int try_input(const std::uint8_t* bytes, std::size_t size, const Load& load) {
  static const int kFile = memfd_create("input", 0);
  static const std::string kPath = "/proc/self/fd/" + std::to_string(kFile);
  require(ftruncate(kFile, size) == 0 && pwrite(kFile, bytes, size, 0) == ssize_t(size),
          "the input cannot be written");
  try {
    check(load(kPath));
  } catch (const lockstep::Error& error) {
    const std::string_view text = error.what();
    require(text.find(kPath) != text.npos, error.what());
    for (const unsigned char letter : text) require(letter >= ' ', "a message has a control code");
  }
  lockstep::empty_cache();
  return 0;
}

}  // namespace fuzz
