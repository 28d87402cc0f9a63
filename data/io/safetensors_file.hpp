#pragma once

// Safetensors files, one tensor at a time, for models that do not fit in memory.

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
    std::int64_t begin;  ///< Counted from the end of the header.
    std::int64_t end;
  };
  struct Header {
    std::vector<Entry> entries;
    data::Metadata metadata;
    std::int64_t data_start = 0;
  };

  /// Throws, in the name of `op`, unless the header is sound and fits the file.
  SafetensorsReader(const char* op, const std::filesystem::path& path);

  const Header& header() const { return header_; }
  Tensor read(const Entry& entry) const;

 private:
  os::InputFile file_;
  Header header_;
};

/// The order in which a file holds these tensors' elements.
std::vector<NamedTensor> in_file_order(const StateDict& tensors);

/// Asks `whole_of` for each tensor, in that order. A piece is described as its whole.
void write_safetensors(const std::filesystem::path& path, const StateDict& tensors,
                       const data::Metadata& metadata,
                       const std::function<Array(const Tensor&)>& whole_of);

}  // namespace lockstep::detail
