#pragma once

// The checkpoint's file, which docs/checkpoints.md describes. Every later release must read it.

#include <lockstep/data/io/safetensors_file.hpp>

namespace lockstep::detail {

/// What the file records of a tensor, to notice damage by.
std::uint64_t stored_checksum(const Tensor& whole);

/// The metadata of a file that holds tensors with these checksums.
data::Metadata checkpoint_metadata(const data::Metadata& facts,
                                   const std::map<std::string, std::uint64_t>& checksums);

/// Throws, with the file's name, on whatever it finds damaged.
class CheckpointReader {
 public:
  explicit CheckpointReader(std::filesystem::path path);

  std::vector<std::string> names() const;
  Tensor read(std::size_t index) const;
  /// Empty if it is not recorded.
  std::string fact(const std::string& name) const;

 private:
  [[noreturn]] void refuse(const std::string& problem) const;
  std::string entry(const std::string& key) const;

  std::filesystem::path path_;
  SafetensorsReader file_;
};

}  // namespace lockstep::detail
