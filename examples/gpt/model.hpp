#pragma once

// GPT-2 (Radford and others, 2019). The parameters have Hugging Face's names.

#include <cstdint>
#include <vector>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/embedding.hpp>
#include <lockstep/nn/module_list.hpp>
#include <lockstep/nn/normalization.hpp>

namespace gpt {

/// The sizes and settings of a model. The defaults are those of GPT-2 small.
struct Config {
  std::int64_t vocabulary = 50257;
  std::int64_t context = 1024;  ///< The most tokens that the model can see at once.
  std::int64_t width = 768;
  std::int64_t layers = 12;
  std::int64_t heads = 12;
  std::int64_t mlp_width = 4 * width;
  double embedding_dropout = 0.1;
  double attention_dropout = 0.1;
  double residual_dropout = 0.1;
  double layer_norm_eps = 1e-5;
};

/// Ways to save memory in training. They do not change the result.
struct ModelOptions {
  /// Keeps only each block's input for backward, and runs the block again there.
  bool recompute = false;
  /// If set, the blocks' parameters are sharded over this group.
  const lockstep::dist::ProcessGroup* sharded_over = nullptr;
};

/// The keys and values that one block has computed for the tokens so far.
struct KeysAndValues {
  lockstep::Tensor keys, values;  ///< Each is [rows, heads, length, width / heads].
};
/// What `Model::predict_next` remembers: nothing at first, and then an entry for each block.
using Cache = std::vector<KeysAndValues>;

class Model : public lockstep::nn::Layer {
 public:
  /// Leaves the parameters without values. Load some, or call `reset_parameters`.
  static Model empty(const Config& config, const ModelOptions& options = {});
  /// Draws the initial weights as GPT-2 does.
  void reset_parameters();

  /// Takes tokens of shape [rows, length]. Returns the logits of the next token at each position,
  /// with the shape [rows, length, vocabulary].
  lockstep::Tensor forward(const lockstep::Tensor& tokens) override;

  /// Returns the logits, [rows, vocabulary], of the token that follows those in `cache` and then
  /// `tokens`, and adds `tokens` to the cache. Unless the cache is empty, each row must have one
  /// token. The model must not be sharded.
  lockstep::Tensor predict_next(const lockstep::Tensor& tokens, Cache& cache);

  const Config config;

 private:
  Model(const Config& sizes, const ModelOptions& options);
  lockstep::Tensor embed(const lockstep::Tensor& tokens, std::int64_t first_position);
  lockstep::Tensor to_logits(const lockstep::Tensor& x);

  bool recomputes_;
  lockstep::nn::Embedding& tokens_;
  lockstep::nn::Embedding& positions_;
  lockstep::nn::ModuleList<>& blocks_;
  lockstep::nn::LayerNorm& norm_;
};

/// The mean cross-entropy of a model's logits, given the tokens that really came next.
lockstep::Tensor next_token_loss(const lockstep::Tensor& logits, const lockstep::Tensor& targets);

}  // namespace gpt
