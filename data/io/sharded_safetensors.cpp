#include <algorithm>
#include <set>

#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/data/io/sharded_safetensors.hpp>

namespace lockstep::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSingleFileName = "model.safetensors";
constexpr const char* kIndexName = "model.safetensors.index.json";
constexpr std::int64_t kMaxIndexBytes = 100'000'000;

/// Whether a name is taken, if only by a broken link.
bool is_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Returns the file or the index in a model's folder. Any other path is returned as it is.
fs::path weights_file(const char* op, const fs::path& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return path;
  const bool has_index = is_taken(path / kIndexName);
  if (has_index != is_taken(path / kSingleFileName))
    return path / (has_index ? kIndexName : kSingleFileName);
  fail("[{}] {} is a folder that holds {} {} {} {}; give the path of the file to read", op,
       quote(path.string()), has_index ? "both" : "neither", kSingleFileName,
       has_index ? "and" : "nor", kIndexName);
}

/// Returns the names of the tensors that an index lists for each shard.
std::map<std::string, std::set<std::string>> read_index(const os::InputFile& index) {
  if (index.size() > kMaxIndexBytes)
    index.refuse(
        message("has {} bytes; the limit for an index is {}", index.size(), kMaxIndexBytes));
  std::string text(index.size(), ' ');
  index.read(0, std::as_writable_bytes(std::span(text)));
  std::map<std::string, std::string> weight_map;
  try {
    nlohmann::json::parse(text).at("weight_map").get_to(weight_map);
  } catch (const nlohmann::json::exception& error) {
    index.refuse(
        message("is damaged or is not the index of a model: reading its weight_map gave {}",
                quote(std::string_view(error.what()).substr(0, 200))));
  }
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [tensor, shard] : weight_map) {
    // Only the name is checked. The file may be a link, as it is in Hugging Face's cache.
    const fs::path name(shard);
    if (name.is_absolute() || std::ranges::count(name, "..") > 0 || shard.find('\0') != shard.npos)
      index.refuse(message("names the shard {}, which is not inside its folder", quote(shard)));
    shards[shard].insert(tensor);
  }
  return shards;
}

std::vector<std::string> shard_names(std::size_t count, int version) {
  const std::string stem = version == 1 ? "model" : message("model-v{}", version);
  std::vector<std::string> names;
  for (std::size_t i = 1; i <= count; ++i)
    names.push_back(message("{}-{:05}-of-{:05}.safetensors", stem, i, count));
  return names;
}

/// Whether `shard_names` could have given this name.
bool is_shard_name(const std::string& name) {
  return fnmatch("model?(-v+([0-9]))-+([0-9])-of-+([0-9]).safetensors", name.c_str(),
                 FNM_EXTMATCH) == 0;
}

}  // namespace

WeightsReader::WeightsReader(const char* op, const fs::path& path) {
  const fs::path file = weights_file(op, path);
  if (file.string().ends_with(".index.json")) {
    add_shards(op, file);
  } else {
    add_file(op, file);
  }
}

const SafetensorsReader& WeightsReader::add_file(const char* op, const fs::path& path) {
  const SafetensorsReader& file = files_.emplace_back(op, path);
  for (const Entry& entry : file.header().entries) {
    entries_.push_back(entry);
    file_of_[entry.name] = &file;
  }
  metadata_.insert(file.header().metadata.begin(), file.header().metadata.end());
  return file;
}

void WeightsReader::add_shards(const char* op, const fs::path& index_path) {
  const os::InputFile index(op, index_path);
  for (auto& [shard, listed] : read_index(index)) {
    const fs::path path = index_path.parent_path() / shard;
    if (!is_taken(path))
      index.refuse(message("names the shard {}, which is missing", quote(shard)));
    for (const Entry& entry : add_file(op, path).header().entries) {
      if (listed.erase(entry.name) == 0) {
        index.refuse(message("does not match its shards: {} holds {}, which is not listed for it",
                             quote(shard), quote(entry.name)));
      }
    }
    if (!listed.empty()) {
      index.refuse(message("does not match its shards: {} lacks {}", quote(shard),
                           list_names({listed.begin(), listed.end()})));
    }
  }
}

std::vector<StateDict> split_into_shards(const char* op, const StateDict& tensors,
                                         std::int64_t max_bytes) {
  if (max_bytes < 1) fail("[{}] max_shard_size is {}; it must be 1 or more", op, max_bytes);
  std::vector<StateDict> shards(1);
  for (std::int64_t filled = 0; const auto& [name, tensor] : tensors) {
    if (!shards.back().empty() && filled + whole_bytes(tensor) > max_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back().insert(name, tensor);
    filled += whole_bytes(tensor);
  }
  return shards;
}

ReplacingShards::ReplacingShards(const char* op, fs::path folder, std::size_t count)
    : op_(op), folder_(std::move(folder)) {
  const std::string quoted = quote(folder_.string());
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) fail("[{}] cannot create the folder {}: {}", op, quoted, error.message());
  lock_ = os::lock_folder(folder_, std::chrono::seconds(10));
  if (!lock_) fail("[{}] another process is writing to {}; save on one rank only", op, quoted);
  if (is_taken(folder_ / kSingleFileName)) {
    fail(
        "[{}] {} holds {}, which would be loaded in place of the shards; remove it, or choose "
        "another folder",
        op, quoted, kSingleFileName);
  }
  const auto is_free = [&](const std::string& name) { return !is_taken(folder_ / name); };
  for (int version = 1; names_.empty() || !std::ranges::all_of(names_, is_free); ++version)
    names_ = shard_names(count, version);
  for (std::size_t i = 0; i < count; ++i) os::ReplacingFile::remove_drafts(path(i));
}

ReplacingShards::~ReplacingShards() {
  std::error_code ignored;
  for (std::size_t i = 0; i < names_.size() && !is_committed_; ++i) fs::remove(path(i), ignored);
}

void ReplacingShards::commit(const std::vector<StateDict>& shards) {
  std::map<std::string, std::string> weight_map;
  std::int64_t total_size = 0;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    for (const auto& [name, tensor] : shards[i]) {
      weight_map[name] = names_[i];
      total_size += whole_bytes(tensor);
    }
  }
  const nlohmann::json index{{"metadata", {{"total_size", total_size}}},
                             {"weight_map", weight_map}};
  const std::string text = index.dump(2) + "\n";
  os::ReplacingFile file(op_, folder_ / kIndexName);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
  is_committed_ = true;

  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const std::string name = entry.path().filename();
    if (is_shard_name(name) && std::ranges::count(names_, name) == 0) fs::remove(entry, ignored);
  }
}

}  // namespace lockstep::detail
