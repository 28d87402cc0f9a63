#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/checkpoint/checkpoint_file.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kVersionKey = "lockstep-checkpoint";
constexpr const char* kVersion = "1";
constexpr const char* kOwnChecksumKey = "checksum";
constexpr std::string_view kFact = "fact/";
constexpr std::string_view kChecksumOf = "checksum/";

std::string hex(std::uint64_t sum) { return message("{:016x}", sum); }

/// Returns the checksum of the header. It covers every metadata entry except its own, and so also
/// covers the tensors' names, which are part of the keys.
std::string checksum_of(const data::Metadata& metadata) {
  std::string text;
  for (const auto& [key, value] : metadata) {
    if (key != kOwnChecksumKey) text += message("{}:{}{}:{}", key.size(), key, value.size(), value);
  }
  return hex(checksum(tensor(std::vector<std::uint8_t>(text.begin(), text.end()))));
}

}  // namespace

// The reader returns bfloat16 as float32, so the checksum is taken after that conversion.
std::uint64_t stored_checksum(const Tensor& whole) {
  return checksum(whole.to(widened(whole.dtype())));
}

data::Metadata checkpoint_metadata(const data::Metadata& facts,
                                   const std::map<std::string, std::uint64_t>& checksums) {
  data::Metadata metadata{{kVersionKey, kVersion}};
  for (const auto& [name, value] : facts) metadata[std::string(kFact) + name] = value;
  for (const auto& [name, sum] : checksums) metadata[std::string(kChecksumOf) + name] = hex(sum);
  metadata[kOwnChecksumKey] = checksum_of(metadata);
  return metadata;
}

CheckpointReader::CheckpointReader(const std::filesystem::path& path)
    : path_(path), file_("Checkpoint", path) {
  const data::Metadata& metadata = file_.header().metadata;
  if (!metadata.contains(kVersionKey))
    file_.refuse("is damaged, or is not a checkpoint: it has no format version");
  const bool is_whole = entry(kOwnChecksumKey) == checksum_of(metadata);
  if (entry(kVersionKey) != kVersion) {
    const std::string problem = message("has format version {}, and this release reads {}",
                                        quote(entry(kVersionKey)), kVersion);
    // The version itself may be what is damaged.
    if (!is_whole && metadata.contains(kOwnChecksumKey)) file_.refuse(problem);
    throw UnknownFormat(message("[Checkpoint] {} {}", quote(path.string()), problem));
  }
  if (!is_whole) file_.refuse("is damaged: its header does not match its checksum");
  const auto is_checksum = [](const auto& item) { return item.first.starts_with(kChecksumOf); };
  if (std::ranges::count_if(metadata, is_checksum) != std::ssize(file_.header().entries))
    file_.refuse("is damaged: its tensors are not those that it has checksums for");
}

Tensor CheckpointReader::read(const SafetensorsReader::Entry& stored) const {
  Tensor tensor = file_.read(stored);
  if (hex(stored_checksum(tensor)) != entry(std::string(kChecksumOf) + stored.name))
    file_.refuse(message("is damaged: {} does not match its checksum", quote(stored.name)));
  return tensor;
}

std::string CheckpointReader::fact(const std::string& name) const {
  return entry(std::string(kFact) + name);
}

std::string CheckpointReader::entry(const std::string& key) const {
  const auto found = file_.header().metadata.find(key);
  return found != file_.header().metadata.end() ? found->second : "";
}

}  // namespace lockstep::detail
