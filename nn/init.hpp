#pragma once

/// \file
/// Functions that set the initial values of parameters.

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::nn {

/// Saves the time of drawing weights that will be loaded anyway:
///
///     const nn::SkipInit skip;
///     Net net;
///     net.load_state_dict(data::load_safetensors("net.safetensors"));
///
/// While it exists, this thread's layers and the random functions of `nn::init` use no random
/// numbers, and fill their tensors with NaN instead. Constants are set as usual. A layer throws if
/// it is called while a parameter still holds such a NaN, so load or initialise all of them first.
class SkipInit {
 public:
  /// Turns random initialisation off.
  SkipInit();
  /// Restores the previous setting.
  ~SkipInit();
  SkipInit(const SkipInit&) = delete;
  SkipInit& operator=(const SkipInit&) = delete;

  /// Returns whether this thread has such a guard.
  static bool is_active();

 private:
  bool was_active_;
};

}  // namespace lockstep::nn

/// Initialisers. Each overwrites its tensor in place, and autograd does not record the write.
///
/// The random ones draw the same numbers as PyTorch does for the same seed, and throw `Error`
/// unless the tensor is floating-point. If the tensor is a shard, it gets its part of the values
/// that the whole tensor would get. On a tensor that needs no gradient and has the rows of the
/// current batch, `uniform_` and `normal_` draw for each sample, as `rand` and `randn` do.
///
/// The Xavier and Kaiming initialisers take a weight of shape [out, in, ...], and throw if it has
/// fewer than two dimensions. Its fan-in is the number of elements divided by `out`, and its
/// fan-out is that number divided by `in`.
namespace lockstep::nn::init {

/// Sets every element to `value`.
void constant_(const Tensor& tensor, Scalar value);
/// Sets every element to 0.
inline void zeros_(const Tensor& tensor) { constant_(tensor, 0); }
/// Sets every element to 1.
inline void ones_(const Tensor& tensor) { constant_(tensor, 1); }
/// Draws uniformly from [low, high). Throws unless both are finite and `low` is at most `high`.
void uniform_(const Tensor& tensor, double low = 0, double high = 1);
/// Draws from the normal distribution with standard deviation `std`. Throws unless both numbers are
/// finite and `std` is 0 or more.
void normal_(const Tensor& tensor, double mean = 0, double std = 1);

/// Draws uniformly between ±gain sqrt(6 / (fan-in + fan-out)).
void xavier_uniform_(const Tensor& weight, double gain = 1);
/// Draws from the normal distribution with mean 0 and variance 2 gain² / (fan-in + fan-out).
void xavier_normal_(const Tensor& weight, double gain = 1);
/// Draws uniformly between ±sqrt(6 / ((1 + negative_slope²) fan-in)). This suits a layer that is
/// followed by a ReLU, or by a leaky ReLU with that slope.
void kaiming_uniform_(const Tensor& weight, double negative_slope = 0);
/// Draws from the normal distribution with mean 0 and variance 2 / ((1 + negative_slope²) fan-in).
void kaiming_normal_(const Tensor& weight, double negative_slope = 0);

}  // namespace lockstep::nn::init
