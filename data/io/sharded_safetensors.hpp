#pragma once

// A sharded model is a folder of safetensors files, and a JSON index whose "weight_map" says which
// file holds each tensor. Here a shard is one of those files, and every tensor in it is whole.

#include <deque>
#include <map>

#include <lockstep/data/io/safetensors_file.hpp>

namespace lockstep::detail {

/// Reads the tensors of one safetensors file, or of all the shards of an index.
class WeightsReader {
 public:
  using Entry = SafetensorsReader::Entry;

  /// Takes a file, an index or a model's folder, and reads every header. Throws an error that names
  /// `op` unless the shards hold exactly what the index says.
  WeightsReader(const char* op, const std::filesystem::path& path);

  const std::vector<Entry>& entries() const { return entries_; }
  /// The metadata of all the files. If two have the same key, the first one's value counts.
  const data::Metadata& metadata() const { return metadata_; }
  Tensor read(const Entry& entry) const { return file_of_.at(entry.name)->read(entry); }

 private:
  const SafetensorsReader& add_file(const char* op, const std::filesystem::path& path);
  void add_shards(const char* op, const std::filesystem::path& index_path);

  std::deque<SafetensorsReader> files_;
  std::map<std::string, const SafetensorsReader*> file_of_;
  std::vector<Entry> entries_;
  data::Metadata metadata_;
};

/// Divides the tensors, in their order, into shards of at most `max_bytes`. A larger tensor gets a
/// shard of its own.
std::vector<StateDict> split_into_shards(const char* op, const StateDict& tensors,
                                         std::int64_t max_bytes);

/// Replaces the sharded model in a folder atomically. The new shards get names that no file has, so
/// the old model stays whole until `commit` replaces the index. Without a `commit`, the destructor
/// removes the new shards.
class ReplacingShards : NonCopyable {
 public:
  /// Creates the folder if need be, and locks it against other processes.
  ReplacingShards(const char* op, std::filesystem::path folder, std::size_t count);
  ~ReplacingShards();

  /// Where the caller must write shard `index`.
  std::filesystem::path path(std::size_t index) const { return folder_ / names_[index]; }
  /// Writes the index of `shards`, and then removes the old shards.
  void commit(const std::vector<StateDict>& shards);

 private:
  const char* op_;
  std::filesystem::path folder_;
  std::shared_ptr<void> lock_;
  std::vector<std::string> names_;
  bool is_committed_ = false;
};

}  // namespace lockstep::detail
