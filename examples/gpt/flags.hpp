#pragma once

// The command line of lockstep-gpt. docs/gpt.md describes each flag.

#include "../common/flags.hpp"
#include "model.hpp"
#include "sample.hpp"

namespace gpt {

inline constexpr const char* kProgram = "lockstep-gpt";

struct Flags : common::Flags {
  std::string data;
  std::string test_data;
  std::optional<double> test_share;
  std::string tokenizer;
  bool evaluate = false;

  /// The model of --load, or the sizes of a new one, which takes its vocabulary from the tokenizer.
  Config model{.context = 64, .width = 128, .layers = 4, .heads = 4};
  std::int64_t context = 0;  ///< The tokens in a sample. A loaded model may be able to see more.

  std::optional<std::int64_t> samples_per_epoch;
  std::optional<std::int64_t> warmup;
  double clip = 1;
  bool recompute = false;

  std::string prompt;
  SampleOptions sample;

  /// The folder that holds the tokenizer. It is empty if the text's characters are the tokens.
  const std::string& tokenizer_folder() const { return load.empty() ? tokenizer : load; }
};

/// Returns nothing after --help or --version. Throws for a bad flag.
std::optional<Flags> parse_flags(int argc, const char* const* argv);

}  // namespace gpt
