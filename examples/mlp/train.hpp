#pragma once

#include <lockstep/distributed/data_parallel.hpp>

#include "data.hpp"
#include "flags.hpp"
#include "ranks.hpp"

namespace mlp {

using Model = lockstep::dist::DistributedDataParallel<lockstep::nn::Layer>;
/// Computes the gradients for a replica's batch, and returns its mean loss.
using Backward = std::function<lockstep::Tensor(Model& model, const lockstep::Tensor& x,
                                                const lockstep::Tensor& y)>;

/// Does what the flags ask with a new model. By default, `backward` is the usual one.
void train_or_evaluate(const Flags& flags, const Data& data, lockstep::nn::Layer& net,
                       const Ranks& ranks, const Backward& backward = {});

}  // namespace mlp
