#pragma once

/// \file
/// Reads and writes NumPy's NPY and NPZ files.

#include <filesystem>

#include <lockstep/autograd/state_dict.hpp>

namespace lockstep::data {

/// Reads a file that `numpy.save` wrote, plain or gzipped, as a contiguous CPU tensor. Unsigned
/// bytes stay uint8, the other integer types become int64, and float16 becomes float32. Throws an
/// `Error` that names the file if it cannot be read, is damaged, exceeds a limit, or has a type
/// that a tensor cannot hold.
Tensor load_npy(const std::filesystem::path& path);

/// Reads an archive that `numpy.savez` or `numpy.savez_compressed` wrote. The tensors have NumPy's
/// names and order. It converts types and throws as `load_npy` does, and an error also names the
/// array at fault.
StateDict load_npz(const std::filesystem::path& path);

/// Writes `tensor`, which may be on any device, to a file that `numpy.load` reads. NumPy has no
/// bfloat16, so that is saved as float32. An old file is replaced only once the new one is
/// complete. Throws an `Error` if the file cannot be written.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace lockstep::data
