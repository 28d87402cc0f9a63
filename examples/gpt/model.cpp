#include "model.hpp"

#include <cmath>
#include <stdexcept>

#include <lockstep/lockstep.hpp>

namespace gpt {
namespace {

using namespace lockstep;

nn::LayerNorm make_norm(const Config& config) {
  return nn::LayerNorm(config.width, {.eps = config.layer_norm_eps});
}

/// Lets each position read from itself and from the positions before it.
class Attention : public nn::Module {
 public:
  explicit Attention(const Config& config) : config_(config) {}

  Tensor forward(const Tensor& x, KeysAndValues* cached) {
    const std::vector<Tensor> parts = qkv_(x).chunk(3, -1);
    const Tensor queries = to_heads(parts[0]);
    KeysAndValues seen{to_heads(parts[1]), to_heads(parts[2])};
    // A token that follows cached ones is the last, so there is nothing to hide from it.
    const bool has_past = cached != nullptr && cached->keys.defined();
    if (has_past) seen = {cat({cached->keys, seen.keys}, 2), cat({cached->values, seen.values}, 2)};
    if (cached != nullptr) *cached = seen;
    const Tensor heads = scaled_dot_product_attention(
        queries, seen.keys, seen.values,
        {.dropout_p = is_training() ? config_.attention_dropout : 0, .is_causal = !has_past});
    return out_(heads.transpose(1, 2).flatten(2));
  }

 private:
  /// Views [rows, length, width] as [rows, heads, length, width / heads].
  Tensor to_heads(const Tensor& x) const {
    return x.view({x.size(0), x.size(1), config_.heads, config_.width / config_.heads})
        .transpose(1, 2);
  }

  Config config_;
  nn::Linear& qkv_ = add_module("c_attn", nn::Linear(config_.width, 3 * config_.width));
  nn::Linear& out_ = add_module("c_proj", nn::Linear(config_.width, config_.width));
};

/// Transforms each position by itself.
class Mlp : public nn::Layer {
 public:
  explicit Mlp(const Config& config)
      : in_(add_module("c_fc", nn::Linear(config.width, config.mlp_width))),
        out_(add_module("c_proj", nn::Linear(config.mlp_width, config.width))) {}

  Tensor forward(const Tensor& x) override { return out_(gelu_tanh(in_(x))); }

 private:
  nn::Linear& in_;
  nn::Linear& out_;
};

/// Attention and then an MLP. Each has a layer norm before it and a residual connection around it.
class Block : public nn::Layer {
 public:
  explicit Block(const Config& config)
      : norm1_(add_module("ln_1", make_norm(config))),
        attention_(add_module("attn", Attention(config))),
        norm2_(add_module("ln_2", make_norm(config))),
        mlp_(add_module("mlp", Mlp(config))),
        dropout_(add_module("dropout", nn::Dropout(config.residual_dropout))) {}

  /// The input and the result have the shape [rows, length, width].
  Tensor forward(const Tensor& input) override { return forward(input, nullptr); }
  Tensor forward(const Tensor& input, KeysAndValues* cached) {
    const Tensor x = input + dropout_(attention_.forward(norm1_(input), cached));
    return x + dropout_(mlp_(norm2_(x)));
  }

 private:
  nn::LayerNorm& norm1_;
  Attention& attention_;
  nn::LayerNorm& norm2_;
  Mlp& mlp_;
  nn::Dropout& dropout_;
};

nn::ModuleList<> make_blocks(const Config& config, const dist::ProcessGroup* sharded_over) {
  nn::ModuleList<> blocks;
  for (std::int64_t i = 0; i < config.layers; ++i) {
    if (sharded_over != nullptr) {
      blocks.append(dist::FullySharded(Block(config), *sharded_over));
    } else {
      blocks.append(Block(config));
    }
  }
  return blocks;
}

}  // namespace

Model::Model(const Config& sizes, const ModelOptions& options)
    : config(sizes),
      recomputes_(options.recompute),
      tokens_(add_module("wte", nn::Embedding(config.vocabulary, config.width))),
      positions_(add_module("wpe", nn::Embedding(config.context, config.width))),
      blocks_(add_module("h", make_blocks(config, options.sharded_over))),
      norm_(add_module("ln_f", make_norm(config))) {}

Model Model::empty(const Config& config, const ModelOptions& options) {
  const nn::SkipInit skip;
  return {config, options};
}

void Model::reset_parameters() {
  constexpr double kDeviation = 0.02;
  for (const auto& [name, parameter] : named_parameters()) {
    if (parameter.dim() == 1) {
      nn::init::constant_(parameter, name.ends_with("bias") ? 0 : 1);
    } else if (name.ends_with("c_proj.weight")) {
      // Each block adds two of these layers' outputs to the same sum, so they start smaller.
      nn::init::normal_(parameter, 0, kDeviation / std::sqrt(2 * config.layers));
    } else {
      nn::init::normal_(parameter, 0, kDeviation);
    }
  }
}

Tensor Model::embed(const Tensor& tokens, std::int64_t first_position) {
  const Tensor positions = arange(tokens.size(1), {.device = tokens.device()}) + first_position;
  return dropout(tokens_(tokens) + positions_(positions), config.embedding_dropout, is_training());
}

// The output layer has no weights of its own. It is tied to the token embedding.
Tensor Model::to_logits(const Tensor& x) { return linear(norm_(x), tokens_.weight); }

Tensor Model::forward(const Tensor& tokens) {
  Tensor x = embed(tokens, 0);
  for (nn::Layer& block : blocks_)
    x = recomputes_ ? recompute([&block](const Tensor& input) { return block(input); }, x)
                    : block(x);
  return to_logits(x);
}

Tensor Model::predict_next(const Tensor& tokens, Cache& cache) {
  if (!cache.empty() && tokens.size(1) != 1)
    throw std::invalid_argument("predict_next takes one token at a time after the first call");
  Tensor x = embed(tokens, cache.empty() ? 0 : cache[0].keys.size(2));
  cache.resize(blocks_.size());
  for (std::size_t i = 0; i < blocks_.size(); ++i)
    x = dynamic_cast<Block&>(blocks_[i]).forward(x, &cache[i]);
  return to_logits(x.select(1, -1));
}

Tensor next_token_loss(const Tensor& logits, const Tensor& targets) {
  return cross_entropy(logits.flatten(0, 1), targets.flatten());
}

}  // namespace gpt
