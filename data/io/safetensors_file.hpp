#pragma once

// Reads and writes safetensors files one tensor at a time, so that a whole model never has to fit
// in one rank's memory.

#include <functional>

#include <lockstep/core/os/file.hpp>
#include <lockstep/data/io/stored_type.hpp>
#include <lockstep/data/safetensors.hpp>

namespace lockstep::detail {

class SafetensorsReader {
 public:
  struct Entry {
    std::string name;
    StoredType type;
    Shape shape;
    std::int64_t begin;  ///< The start of its byte range, counted from the end of the header.
    std::int64_t end;
  };
  struct Header {
    std::vector<Entry> entries;
    data::Metadata metadata;
    std::int64_t data_start = 0;
  };

  /// Reads the header. Throws an error that names `op` unless the header is valid and matches the
  /// file's size.
  SafetensorsReader(const char* op, const std::filesystem::path& path);

  const Header& header() const { return header_; }
  Tensor read(const Entry& entry) const;
  /// Throws as `InputFile::refuse` does.
  [[noreturn]] void refuse(const std::string& problem) const { file_.refuse(problem); }

 private:
  os::InputFile file_;
  Header header_;
};

/// Returns the number of bytes that a tensor takes in a file. For a shard, it counts the full
/// tensor.
std::int64_t whole_bytes(const Tensor& tensor);

/// Returns the tensors in the order in which `write_safetensors` stores their elements.
std::vector<NamedTensor> in_file_order(const StateDict& tensors);

/// Adds the key by which Hugging Face's libraries know that the tensors are laid out as in PyTorch.
data::Metadata with_format(data::Metadata metadata);

/// Writes a file, and calls `whole_of` to get each tensor's elements, in the order of
/// `in_file_order`. For a shard, the header describes the full tensor, and `whole_of` must return
/// it.
void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const data::Metadata& metadata,
                       const std::function<Array(const Tensor&)>& whole_of);

}  // namespace lockstep::detail
