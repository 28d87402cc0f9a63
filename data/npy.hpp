#pragma once

#include <filesystem>

#include <lockstep/autograd/state_dict.hpp>

namespace lockstep::data {

/// Reads what `numpy.save` wrote, plain or gzipped, as a contiguous CPU tensor. Unsigned bytes
/// stay uint8, the other integer types become int64, and float16 becomes float32.
Tensor load_npy(const std::filesystem::path& path);

/// Reads what `numpy.savez` or `numpy.savez_compressed` wrote, by NumPy's names and in its order.
StateDict load_npz(const std::filesystem::path& path);

/// Writes a file that `numpy.load` reads. It replaces an old file only once the new one is whole.
void save_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace lockstep::data
