#pragma once

// The format of a checkpoint file: a safetensors file whose metadata holds a version, the run's
// settings and checksums. docs/checkpoints.md describes it. Every later release must be able to
// read it.

#include <lockstep/core/error.hpp>
#include <lockstep/data/io/safetensors_file.hpp>

namespace lockstep::detail {

/// Returns the checksum that the file stores for a tensor, to detect damage.
std::uint64_t stored_checksum(const Tensor& whole);

/// Builds the file's metadata from the run's settings (`facts`) and the checksum of each tensor.
data::Metadata checkpoint_metadata(const data::Metadata& facts,
                                   const std::map<std::string, std::uint64_t>& checksums);

/// The error for a file that is not damaged, but that a later release has written.
struct UnknownFormat : Error {
  using Error::Error;
};

/// Reads a checkpoint file. The constructor verifies the header, and `read` verifies one tensor.
/// Both throw an error that names the file if they find damage.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const SafetensorsReader& file() const { return file_; }
  Tensor read(const SafetensorsReader::Entry& stored) const;
  /// Returns the stored value of a setting, or an empty string if the file does not have it.
  std::string fact(const std::string& name) const;

 private:
  std::string entry(const std::string& key) const;

  std::filesystem::path path_;
  SafetensorsReader file_;
};

}  // namespace lockstep::detail
