#pragma once

// The text that a run learns from, cut into samples.

#include <memory>

#include <lockstep/data/dataset.hpp>
#include <lockstep/data/sampler.hpp>

#include "flags.hpp"
#include "tokenizer.hpp"

namespace gpt {

/// A sample is --context tokens, and its targets are the tokens one place later.
struct Corpus {
  Tokenizer tokenizer;
  std::shared_ptr<const lockstep::data::Dataset<2>> train = {};
  std::shared_ptr<const lockstep::data::Dataset<2>> test = {};
  std::string name = {};
  std::string note = {};         ///< Tells the user how the text was read.
  std::string fingerprint = {};  ///< Lets a checkpoint notice that the text has changed.
};

/// Reads --data and --test-data. A text is tokenised once on each host, and a file of tokens is
/// mapped into memory. All ranks must call it. Throws if a file is unreadable or too short.
Corpus load_corpus(const Flags& flags, const lockstep::dist::ProcessGroup& world);

/// Makes the sampler of the training samples, as --seed and --samples-per-epoch ask.
std::shared_ptr<const lockstep::data::Sampler> make_sampler(
    const Flags& flags, const Corpus& corpus, const lockstep::dist::ProcessGroup& world);

}  // namespace gpt
