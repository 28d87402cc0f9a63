#pragma once

/// \file
/// Reads files in the IDX format of MNIST and Fashion-MNIST.

#include <filesystem>

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::data {

/// Reads an IDX file, plain or gzipped, as a contiguous CPU tensor. Unsigned bytes stay uint8, and
/// the other integer types become int64. Throws an `Error` that names the file if it cannot be
/// read, is damaged or exceeds a limit.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace lockstep::data
