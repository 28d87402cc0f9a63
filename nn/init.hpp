#pragma once

// Initialisers. Each overwrites its tensor, unseen by autograd, with PyTorch's numbers for the
// seed.

#include <lockstep/autograd/tensor.hpp>

namespace lockstep::nn::init {

void constant_(const Tensor& tensor, Scalar value);
inline void zeros_(const Tensor& tensor) { constant_(tensor, 0); }
inline void ones_(const Tensor& tensor) { constant_(tensor, 1); }
void uniform_(const Tensor& tensor, double low = 0, double high = 1);
void normal_(const Tensor& tensor, double mean = 0, double std = 1);

// For weights [out, in, ...].

void xavier_uniform_(const Tensor& weight, double gain = 1);
void xavier_normal_(const Tensor& weight, double gain = 1);
/// For a layer before a ReLU, or a leaky one with that slope.
void kaiming_uniform_(const Tensor& weight, double negative_slope = 0);
void kaiming_normal_(const Tensor& weight, double negative_slope = 0);

}  // namespace lockstep::nn::init
