#pragma once

#include <filesystem>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::data {

/// Reads a file in MNIST's IDX format, plain or gzipped. Unsigned bytes stay uint8; the other
/// integer types become int64.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace lockstep::data
