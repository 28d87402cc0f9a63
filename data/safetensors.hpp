#pragma once

/// \file
/// Reads and writes named tensors in the safetensors format.

#include <filesystem>
#include <map>
#include <string>

#include <lockstep/autograd/state_dict.hpp>

namespace lockstep::data {

/// The pairs of strings that a safetensors file can hold beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// Writes `tensors`, which may be on any device, and `metadata` to a file that Python's
/// `safetensors` reads. An old file is replaced only once the new one is complete. This is not a
/// collective, so one rank or several may call it. The metadata gets the `format` "pt" unless it
/// has one, because many versions of `transformers` refuse a file without.
///
/// Throws an `Error` if the file cannot be written, if a name or the metadata is not UTF-8, or if a
/// tensor is sharded across ranks. `dist::save_weights` saves sharded tensors. It also throws if
/// `tensors` has followed training; see `StateDict`.
void save_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                      const Metadata& metadata = {});

/// The options of `save_sharded_safetensors` and `dist::save_sharded_weights`.
struct ShardedSaveOptions {
  /// The most bytes of tensors in one file. A larger tensor gets a file of its own.
  std::int64_t max_shard_size = 5'000'000'000;
  /// What every file holds beside its tensors. `format` is `pt` unless it is given.
  Metadata metadata = {};
};

/// Writes `tensors` to several files in `folder`, with the `model.safetensors.index.json` that
/// Hugging Face's libraries read. The shards that the folder had are removed only once the new ones
/// and their index are complete. This is not a collective; call it on one rank.
///
/// Throws as `save_safetensors` does, or if the folder holds a `model.safetensors`.
void save_sharded_safetensors(const std::filesystem::path& folder, const StateDict& tensors,
                              const ShardedSaveOptions& options = {});

/// Reads all of a file's tensors onto the CPU, in the header's order. Unsigned bytes stay uint8,
/// the other integer types become int64, and 16-bit floats become float32. Throws an `Error` that
/// names the file if it cannot be read, is damaged, or has a type that a tensor cannot hold.
///
/// `path` may also be the `.index.json` file of a sharded model, or a folder that holds either
/// `model.safetensors` or `model.safetensors.index.json`. It throws if a shard is missing, or does
/// not hold the tensors that the index lists for it.
StateDict load_safetensors(const std::filesystem::path& path);
/// Returns a file's metadata. It reads only the header, and throws as `load_safetensors` does.
Metadata load_safetensors_metadata(const std::filesystem::path& path);
/// Returns each tensor's shape by name. It reads only the header, and throws as `load_safetensors`
/// does.
std::map<std::string, Shape> load_safetensors_shapes(const std::filesystem::path& path);

}  // namespace lockstep::data
