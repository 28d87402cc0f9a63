#pragma once

// The command line of lockstep-mlp and lockstep-mlp-split. docs/trainer.md describes each flag.

#include <map>
#include <set>

#include "../common/flags.hpp"
#include "table/split.hpp"
#include "table/table_file.hpp"
#include "table/text.hpp"

namespace mlp {

enum class Program : std::uint8_t { Plain, Split };

inline const char* name_of(Program program) {
  return program == Program::Split ? "lockstep-mlp-split" : "lockstep-mlp";
}

/// The flags that all trainers share, and those for the MLP's data, shape and predictions.
struct Flags : common::Flags {
  std::string data;  ///< Empty for the default data set.
  std::string test_data;
  std::optional<SplitKind> split;
  TableOptions table;
  bool regression = false;
  std::vector<std::int64_t> hidden{256, 128};
  double dropout = 0;
  bool balanced = false;  ///< Whether --class-weight is balanced.
  double label_smoothing = 0;
  bool evaluate = false;
  std::string predict;
  bool probabilities = false;
  std::string output;

  /// The settings that were given, of those that `make_plan` could otherwise choose.
  std::set<std::string> given;
  /// The settings in the checkpoint that the run resumes, by their names there.
  std::map<std::string, std::string> saved;
  /// Whether that checkpoint has no description, as those of earlier releases do not. The run then
  /// keeps their defaults, split and scaling.
  bool resumes_version_1 = false;
};

/// Reads the value of --hidden, and throws if it is not a list of widths or "none".
std::vector<std::int64_t> parse_widths(const std::string& text);
/// The widths as --hidden spells them.
std::string hidden_as_flag(const std::vector<std::int64_t>& widths);

/// Throws if a model with these `hidden` widths has fewer Linear layers than pipeline stages.
void require_layers_for_stages(const Flags& flags, const std::vector<std::int64_t>& hidden);

/// Returns nothing if it has answered --help or --version. Throws a one-line message for a bad
/// flag.
std::optional<Flags> parse_flags(Program program, int argc, const char* const* argv);

}  // namespace mlp
