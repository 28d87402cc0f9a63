#include "output_kinds.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <fstream>

#include <lockstep/core/error.hpp>
#include <lockstep/data/safetensors.hpp>

#include "text.hpp"

namespace common {
namespace {

constexpr const char* kCheckpointKey = "lockstep-checkpoint";

std::string start_of_file(const std::string& path) {
  constexpr std::streamsize kBytes = 1 << 20;
  std::string start(kBytes, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(start.data(), kBytes).gcount());
  return start;
}

/// Returns nothing unless the file is in the safetensors format.
std::optional<lockstep::data::Metadata> safetensors_metadata(const std::string& path) {
  try {
    return lockstep::data::load_safetensors_metadata(path);
  } catch (const lockstep::Error&) {
    return std::nullopt;
  }
}

bool is_model(const std::string& path) {
  const auto metadata = safetensors_metadata(path);
  return metadata && !metadata->contains(kCheckpointKey);
}

/// Damage may have hit the whole header or one of its keys. `restore` deals with such a file.
bool may_be_checkpoint(const std::string& path) {
  const auto metadata = safetensors_metadata(path);
  return !metadata || metadata->contains(kCheckpointKey) || metadata->contains("checksum");
}

bool is_metrics(const std::string& path) {
  const std::string start = start_of_file(path);
  const std::string line = start.substr(0, start.find('\n'));
  return line.starts_with(R"({"epoch":)") && line.find(R"("train_loss":)") != std::string::npos;
}

bool is_report(const std::string& path) {
  const std::string start = start_of_file(path);
  return start.starts_with("<!doctype html>\n<html lang='en'>\n") &&
         start.find("default-src 'none'; style-src 'unsafe-inline'") != std::string::npos;
}

/// Takes the first line off `text`, and returns its cells without their quotes.
std::vector<std::string> take_csv_row(std::string_view& text) {
  std::vector<std::string> cells(1);
  for (bool is_quoted = false; !text.empty();) {
    const char letter = text.front();
    text.remove_prefix(1);
    if (letter == '\n') break;
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (letter == ',' && !is_quoted) {
      cells.emplace_back();
    } else {
      cells.back() += letter;
    }
  }
  return cells;
}

bool is_plain_number(const std::string& cell) {
  double value = 0;
  const char* end = cell.data() + cell.size();
  return !cell.empty() && std::from_chars(cell.data(), end, value).ptr == end;
}

/// A row of predictions has its position or its file, and then either a number, or a class and
/// probabilities.
bool is_predictions(const std::string& path) {
  const std::string start = start_of_file(path);
  std::string_view text = start;
  if (text.starts_with("\ufeff")) text.remove_prefix(std::string_view("\ufeff").size());
  const std::vector<std::string> header = take_csv_row(text);
  const bool has_classes = header.size() > 2;
  if (header.size() < 2 || (has_classes && !header[2].starts_with("probability"))) return false;
  const bool has_files = has_classes && header[0] == "file" && header[1] == "class";
  if (!has_files && header[0] != "line" && (header[0] != "index" || header[1] != "label"))
    return false;
  if (text.empty()) return true;
  std::vector<std::string> row = take_csv_row(text);
  if (row.size() != header.size()) return false;
  if (has_classes) row.erase(row.begin() + 1);
  if (has_files) row.erase(row.begin());
  return std::ranges::all_of(row, is_plain_number);
}

struct FileKind {
  std::string_view flag;
  const char* name;
  bool (*is_kind_of)(const std::string& path);
  bool appends_to_descriptors;
};

// The library checks the file of LOCKSTEP_TRACE, for every program.
constexpr std::array kFileKinds{
    FileKind{"--save", "a model", is_model, false},
    FileKind{"--checkpoint", "a checkpoint", may_be_checkpoint, false},
    FileKind{"--report", "a report", is_report, false},
    FileKind{"--metrics", "a metrics file", is_metrics, true},
    FileKind{"--output", "a table of predictions", is_predictions, true}};

}  // namespace

void require_own_kind(const FlagFile& output) {
  const auto* kind = std::ranges::find(kFileKinds, output.flag, &FileKind::flag);
  std::error_code error;
  if (kind == kFileKinds.end() || !std::filesystem::is_regular_file(output.path, error) ||
      std::filesystem::is_empty(output.path, error) ||
      (kind->appends_to_descriptors && descriptor_of(output.path)) ||
      kind->is_kind_of(output.path)) {
    return;
  }
  refuse_output(output, concat("that file is not ", kind->name,
                               ", so it is not replaced; give another name, or remove it"));
}

}  // namespace common
