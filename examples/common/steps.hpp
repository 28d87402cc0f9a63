#pragma once

// The parts of a training loop that do not depend on the model: the data-parallel wrapper, the
// optimizer, gradient accumulation and evaluation.

#include <functional>
#include <memory>

#include <lockstep/data/dataset.hpp>
#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/optim/optimizer.hpp>

#include "flags.hpp"
#include "metrics.hpp"

namespace common {

using ParallelModel = lockstep::dist::DistributedDataParallel<lockstep::nn::Layer>;

/// Computes a loss or a score from a batch's outputs and targets, as a mean over its rows.
using Criterion = std::function<lockstep::Tensor(const lockstep::Tensor& outputs,
                                                 const lockstep::Tensor& targets)>;

/// Wraps `net` for data-parallel training, as --shard and --compress ask. All ranks must call it.
ParallelModel make_parallel(const Flags& flags, lockstep::nn::Layer& net,
                            const lockstep::dist::ProcessGroup& replicas);

/// Makes the optimizer that the flags ask for. Call `make_parallel` first.
std::unique_ptr<lockstep::optim::Optimizer> make_optimizer(const Flags& flags,
                                                           const lockstep::nn::Module& net);

/// Runs forward and backward on a batch, divided into `micro_batches`, and returns its mean loss.
/// The gradients accumulate locally, and only the last micro-batch all-reduces them.
lockstep::Tensor forward_backward(ParallelModel& model, const lockstep::Tensor& x,
                                  const lockstep::Tensor& y, const Criterion& loss_of,
                                  std::int64_t micro_batches);

/// Returns the means of the loss and of each of `scores` over `test`. Each replica evaluates its
/// own shard, and every sample counts exactly once. All ranks must call it.
Evaluation evaluate(lockstep::nn::Layer& net, const lockstep::data::Dataset<2>& test,
                    const lockstep::dist::ProcessGroup& replicas, const Criterion& loss_of,
                    const std::vector<Criterion>& scores = {}, std::int64_t batch_size = 500);

}  // namespace common
