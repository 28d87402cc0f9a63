#pragma once

// The command line of lockstep-cnn. docs/cnn.md describes each flag.

#include "../common/flags.hpp"
#include "model.hpp"

namespace cnn {

inline constexpr const char* kProgram = "lockstep-cnn";

/// How the training pictures are varied. `Flip` crops them too.
enum class Augmentation : std::uint8_t { None, Crop, Flip };
/// Returns the augmentation as --augment spells it.
const char* name_of(Augmentation augmentation);

struct Flags : common::Flags {
  std::string data;
  bool is_idx = false;  ///< Whether `data` holds IDX files, and not a folder for each class.
  std::string test_data;
  std::optional<double> test_share;
  std::optional<std::int64_t> size;
  Augmentation augmentation = Augmentation::None;

  std::optional<Architecture> architecture;
  std::optional<std::int64_t> width;
  double label_smoothing = 0.1;

  bool evaluate = false;
  std::string predict;
  std::string classes;
  bool probabilities = false;
  std::string output;
};

/// Returns nothing after --help or --version. Throws for a bad flag.
std::optional<Flags> parse_flags(int argc, const char* const* argv);

}  // namespace cnn
