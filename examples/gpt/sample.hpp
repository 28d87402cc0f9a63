#pragma once

// Generating text, one token at a time.

#include "model.hpp"
#include "tokenizer.hpp"

namespace gpt {

struct SampleOptions {
  std::int64_t tokens = 200;  ///< The most tokens to generate.
  /// The logits are divided by this, so a lower value favours likely tokens. With 0, the likeliest
  /// token is always taken.
  double temperature = 0.8;
  std::int64_t top_k = 50;  ///< Only so many of the likeliest tokens are drawn from. 0 means all.
};

/// Prints `prompt` and the text with which `net`, which is on `device`, continues it. The text ends
/// early if the model generates <|endoftext|>.
void print_sample(Model& net, lockstep::Device device, const Tokenizer& tokenizer,
                  const Tokens& prompt, const SampleOptions& options);

}  // namespace gpt
