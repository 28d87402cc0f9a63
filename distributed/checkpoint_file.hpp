#pragma once

// The checkpoint's file, which docs/checkpoints.md describes. Every later release must read it.

#include <lockstep/data/safetensors.hpp>

namespace lockstep::detail {

struct CheckpointFile {
  /// Throws, with the file's name, unless it is whole.
  static CheckpointFile read(const std::filesystem::path& path);
  /// Also removes the half-written files that killed jobs have left beside it.
  void write(const std::filesystem::path& path) const;

  StateDict tensors;
  data::Metadata facts;
};

}  // namespace lockstep::detail
