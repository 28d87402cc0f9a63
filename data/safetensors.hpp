#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <lockstep/autograd/state_dict.hpp>

namespace lockstep::data {

using Metadata = std::map<std::string, std::string>;

/// Writes a file that Python's `safetensors` reads. It replaces an old file only once the new one
/// is whole. It is not a collective: call it on one rank, or on several.
void save_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                      const Metadata& metadata = {});

/// Reads CPU tensors, in the header's order. Narrow integers become int64, and 16-bit floats
/// become float32.
StateDict load_safetensors(const std::filesystem::path& path);
Metadata load_safetensors_metadata(const std::filesystem::path& path);
/// Reads only the header.
std::map<std::string, Shape> load_safetensors_shapes(const std::filesystem::path& path);

}  // namespace lockstep::data
