#include "outputs.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "metrics_file.hpp"
#include "output_kinds.hpp"
#include "privacy.hpp"

namespace common {
namespace {

namespace fs = std::filesystem;

/// Returns `path` without links and without a final slash. It need not exist.
fs::path resolved(const std::string& path) {
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path), error);
  if (error) return path;
  return whole.has_filename() ? whole : whole.parent_path();
}

void require_separate_files(std::vector<FlagFile> others, const std::vector<FlagFile>& outputs) {
  for (const auto& [flag, path] : outputs) {
    for (const auto& [other_flag, other_path] : others) {
      std::error_code error;
      const bool is_same =
          fs::equivalent(path, other_path, error) || resolved(path) == resolved(other_path);
      if (is_same && !(flag == "--save" && other_flag == "--load"))
        throw std::runtime_error(concat(other_flag, " and ", flag, " name the same file"));
    }
    others.push_back({flag, path});
  }
}

/// The run makes the folder of --checkpoint and those above it, so they need not exist yet.
void require_folder(const FlagFile& output, const std::string& checkpoint) {
  std::error_code error;
  const fs::path folder = resolved(output.path).parent_path();
  if (fs::exists(output.path, error) || fs::is_directory(folder, error)) return;
  const fs::path made = checkpoint.empty() ? fs::path() : resolved(checkpoint);
  if (std::mismatch(folder.begin(), folder.end(), made.begin(), made.end()).first != folder.end())
    refuse_output(output, "its folder does not exist");
}

}  // namespace

std::vector<std::string> checkpoint_files(const std::string& folder) {
  return {folder + "/checkpoint.safetensors", folder + "/checkpoint-1.safetensors"};
}

void prepare_outputs(const Flags& flags, std::vector<FlagFile> inputs,
                     std::vector<FlagFile> outputs) {
  inputs.push_back({"--load", flags.load});
  outputs.insert(
      outputs.begin(),
      {{"--save", flags.save}, {"--metrics", flags.metrics}, {"--report", flags.report}});
  for (std::vector<FlagFile>* files : {&inputs, &outputs})
    std::erase_if(*files, [](const FlagFile& file) { return file.path.empty(); });
  for (const FlagFile& output : outputs) require_folder(output, flags.checkpoint);

  // These are written too, though no flag names them as files.
  std::vector<FlagFile> implied;
  if (!flags.checkpoint.empty()) {
    for (const std::string& file : checkpoint_files(flags.checkpoint))
      implied.push_back({"--checkpoint", file});
  }
  if (!flags.metrics.empty())
    implied.push_back({"--metrics", MetricsFile::partial_path(flags.metrics)});
  if (const char* trace = std::getenv("LOCKSTEP_TRACE"); trace != nullptr && *trace != '\0')
    implied.push_back({"LOCKSTEP_TRACE", trace});
  outputs.insert(outputs.begin(), implied.begin(), implied.end());

  require_separate_files(inputs, outputs);
  for (const auto& [flag, path] : outputs) {
    if (!flags.checkpoint.empty() && resolved(path) == resolved(flags.checkpoint))
      throw std::runtime_error(concat("--checkpoint and ", flag, " name the same file"));
    if (!flags.tensorboard.empty() && resolved(path) == resolved(flags.tensorboard))
      throw std::runtime_error(concat("--tensorboard and ", flag, " name the same file"));
  }
  for (const FlagFile& output : outputs) require_own_kind(output);
  limit_permissions(inputs, outputs);
}

}  // namespace common
