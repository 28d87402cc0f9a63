#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/distributed/checkpoint_file.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kVersionKey = "lockstep-checkpoint";
constexpr const char* kVersion = "1";
constexpr const char* kOwnChecksumKey = "checksum";
constexpr std::string_view kFact = "fact/";
constexpr std::string_view kChecksumOf = "checksum/";

std::string hex_checksum(const Tensor& tensor) { return message("{:016x}", checksum(tensor)); }

/// Over all the other entries, and so over the tensors' names too.
std::string checksum_of(const data::Metadata& metadata) {
  std::string text;
  for (const auto& [key, value] : metadata) {
    if (key != kOwnChecksumKey) text += message("{}:{}{}:{}", key.size(), key, value.size(), value);
  }
  return hex_checksum(tensor(std::vector<std::uint8_t>(text.begin(), text.end())));
}

}  // namespace

void CheckpointFile::write(const std::filesystem::path& path) const {
  data::Metadata metadata{{kVersionKey, kVersion}};
  for (const auto& [name, value] : facts) metadata[std::string(kFact) + name] = value;
  // bfloat16 is read back as float32.
  for (const auto& [name, tensor] : tensors)
    metadata[std::string(kChecksumOf) + name] = hex_checksum(tensor.to(widened(tensor.dtype())));
  metadata[kOwnChecksumKey] = checksum_of(metadata);
  os::ReplacingFile::remove_drafts(path);
  data::save_safetensors(path, tensors, metadata);
}

CheckpointFile CheckpointFile::read(const std::filesystem::path& path) {
  const auto refuse = [&](const std::string& problem) {
    fail("[Checkpoint] {} {}", quote(path.string()), problem);
  };
  data::Metadata metadata = data::load_safetensors_metadata(path);
  if (!metadata.contains(kVersionKey))
    refuse("is damaged, or is not a checkpoint: it has no format version");
  if (metadata[kVersionKey] != kVersion) {
    refuse(message("has format version {}, and this release reads {}", quote(metadata[kVersionKey]),
                   kVersion));
  }
  if (metadata[kOwnChecksumKey] != checksum_of(metadata))
    refuse("is damaged: its header does not match its checksum");

  CheckpointFile file{data::load_safetensors(path), {}};
  std::size_t listed = 0;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(kFact)) file.facts[key.substr(kFact.size())] = value;
    if (!key.starts_with(kChecksumOf)) continue;
    const std::string name = key.substr(kChecksumOf.size());
    if (!file.tensors.contains(name) || hex_checksum(file.tensors.at(name)) != value) {
      refuse(message("is damaged: {} does not match its checksum", quote(name)));
    }
    ++listed;
  }
  if (listed != file.tensors.size()) refuse("is damaged: it has a tensor without a checksum");
  return file;
}

}  // namespace lockstep::detail
