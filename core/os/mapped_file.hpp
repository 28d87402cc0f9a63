#pragma once

#include <mutex>

#include <lockstep/core/os/file.hpp>

namespace lockstep::detail::os {

/// A regular file that is read through a memory mapping, so that it may be larger than the memory.
class MappedFile : NonCopyable {
 public:
  /// Throws as `InputFile` does.
  MappedFile(const char* op, std::string path) : file_(op, std::move(path)) {}

  const InputFile& file() const { return file_; }
  /// Fills `out` with the bytes that start at `offset`. Several threads may call it at once. Throws
  /// if the file has become too short.
  void read(std::int64_t offset, std::span<std::byte> out) const;

 private:
  /// Returns a mapping of the whole file, for a read of that many bytes.
  std::shared_ptr<std::byte> mapping_for(std::int64_t bytes) const;

  InputFile file_;
  mutable std::mutex mutex_;  ///< Guards the members below.
  mutable std::shared_ptr<std::byte> mapping_;
  mutable std::int64_t touched_bytes_ = 0;  ///< Estimates how much of `mapping_` is resident.
};

}  // namespace lockstep::detail::os
