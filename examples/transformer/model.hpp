#pragma once

// A small decoder-only transformer, written with the public API.

#include <cmath>

#include <lockstep/lockstep.hpp>

namespace transformer {

using namespace lockstep;

constexpr std::int64_t kContext = 32;
constexpr std::int64_t kWidth = 64;
constexpr std::int64_t kHeads = 4;
constexpr int kBlocks = 2;

/// Causal self-attention and then an MLP. Each has a layer norm before it and a residual
/// connection.
class Block : public nn::Layer {
 public:
  explicit Block(double dropout) : dropout_(add_module("dropout", nn::Dropout(dropout))) {}

  /// The input and the result have the shape [rows, length, width].
  Tensor forward(const Tensor& input) override {
    const Tensor x = input + dropout_(attend(norm1_(input)));
    return x + dropout_(mlp_(norm2_(x)));
  }

 private:
  Tensor attend(const Tensor& x) {
    const std::int64_t length = x.size(1);
    // qkv[0], qkv[1] and qkv[2] are the queries, keys and values. Each has the shape
    // [rows, heads, length, width / heads].
    const Tensor qkv =
        qkv_(x).view({x.size(0), length, 3, kHeads, kWidth / kHeads}).permute({2, 0, 3, 1, 4});
    const Tensor scores = matmul(qkv[0], qkv[1].transpose(-1, -2)) / std::sqrt(qkv.size(-1));
    // The mask keeps each position from attending to later ones.
    const Tensor positions = arange(length, {.device = x.device()});
    const Tensor weights =
        softmax(scores.masked_fill(positions > positions.unsqueeze(1), -INFINITY), -1);
    return out_(matmul(weights, qkv[2]).transpose(1, 2).flatten(2));
  }

  nn::LayerNorm& norm1_ = add_module("norm1", nn::LayerNorm(kWidth));
  nn::Linear& qkv_ = add_module("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear& out_ = add_module("out", nn::Linear(kWidth, kWidth));
  nn::LayerNorm& norm2_ = add_module("norm2", nn::LayerNorm(kWidth));
  nn::Sequential& mlp_ = add_module(
      "mlp",
      nn::Sequential{nn::Linear(kWidth, 4 * kWidth), nn::GELU(), nn::Linear(4 * kWidth, kWidth)});
  nn::Dropout& dropout_;
};

class Model : public nn::Layer {
 public:
  Model(std::int64_t alphabet, double dropout)
      : tokens_(add_module("tokens", nn::Embedding(alphabet, kWidth))),
        positions_(add_module("places", nn::Embedding(kContext, kWidth))),
        blocks_(add_module("blocks", make_blocks(dropout))),
        norm_(add_module("norm", nn::LayerNorm(kWidth))),
        head_(add_module("head", nn::Linear(kWidth, alphabet))) {}

  /// Takes character indices of shape [rows, length]. Returns the logits of the next character at
  /// each position, with the shape [rows, length, alphabet].
  Tensor forward(const Tensor& characters) override {
    Tensor x = tokens_(characters) +
               positions_(arange(characters.size(1), {.device = characters.device()}));
    for (Block& block : blocks_) x = block(x);
    return head_(norm_(x));
  }

 private:
  static nn::ModuleList<Block> make_blocks(double dropout) {
    nn::ModuleList<Block> blocks;
    for (int i = 0; i < kBlocks; ++i) blocks.append(Block(dropout));
    return blocks;
  }

  nn::Embedding& tokens_;
  nn::Embedding& positions_;
  nn::ModuleList<Block>& blocks_;
  nn::LayerNorm& norm_;
  nn::Linear& head_;
};

}  // namespace transformer
