#pragma once

// The checks of each exercise, and the types that the exercises pass around. Each function takes an
// answer, and is defined in the file of checks/ that has the exercise's number.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <lockstep/optim/adam.hpp>

#include "grader/check.hpp"
#include "grader/folder.hpp"
#include "grader/group.hpp"

namespace course {

/// Exercise 10: one rank's part of two linear layers, with `hidden` of the units between them.
struct SplitMlp {
  Tensor up_weight;    ///< [hidden, in]: this rank's rows of the first layer's weight.
  Tensor up_bias;      ///< [hidden]: this rank's part of the first layer's bias.
  Tensor down_weight;  ///< [out, hidden]: this rank's columns of the second layer's weight.
  Tensor down_bias;    ///< [out]: the second layer's whole bias, which is the same on every rank.
};

/// Exercise 11: one rank's stage of a pipeline.
struct Stage {
  int micro_batches;
  Shape shape;  ///< The shape of every activation and gradient that passes between two stages.
  /// Returns the input of a micro-batch. Only the first stage may call it.
  std::function<Tensor(int micro_batch)> input;
  /// Runs this stage's layers.
  std::function<Tensor(const Tensor& input)> forward;
  /// Returns the mean loss of a micro-batch. Only the last stage may call it.
  std::function<Tensor(const Tensor& output, int micro_batch)> loss;
};

/// Exercise 12: what one rank needs in order to resume.
struct State {
  std::int64_t step;  ///< It is the same on every rank.
  Tensor shard;       ///< It differs between the ranks.
};

namespace checks {

using OnParameters = void (*)(const Tensors& parameters, const ProcessGroup& world);
Checks averaging(OnParameters broadcast_parameters, OnParameters average_gradients);

Checks uneven_batches(double (*average_uneven)(const Tensors& parameters, double loss,
                                               std::int64_t count, const ProcessGroup& world));

using SamplerFunction = std::vector<std::int64_t> (*)(std::int64_t size, int rank, int ranks,
                                                      std::uint64_t seed, std::int64_t epoch);
Checks sampler(SamplerFunction indices_for_rank);

using AllReduce = void (*)(const Tensor& data, const ProcessGroup& world);
Checks ring(AllReduce ring_all_reduce);

// Where the answer is a class, a template hides its type behind a function that constructs it.

using MakeHooks = std::shared_ptr<void> (*)(const Tensors& parameters, const ProcessGroup& world);
Checks hooks(MakeHooks make);
template <class Answer>
Checks hooks() {
  return hooks([](const Tensors& parameters, const ProcessGroup& world) -> std::shared_ptr<void> {
    return std::make_shared<Answer>(parameters, world);
  });
}

using MakeBuckets = std::shared_ptr<void> (*)(const Tensors& parameters, const ProcessGroup& world,
                                              std::int64_t bucket_bytes);
Checks buckets(MakeBuckets make);
template <class Answer>
Checks buckets() {
  return buckets([](const Tensors& parameters, const ProcessGroup& world,
                    std::int64_t bucket_bytes) -> std::shared_ptr<void> {
    return std::make_shared<Answer>(parameters, world, bucket_bytes);
  });
}

using Backward = std::function<void(const Tensor& loss, std::int64_t count, bool sync)>;
using MakeBackward = Backward (*)(const Tensors& parameters, const ProcessGroup& world);
Checks accumulation(MakeBackward make);
template <class Answer>
Checks accumulation() {
  return accumulation([](const Tensors& parameters, const ProcessGroup& world) -> Backward {
    return std::bind_front(&Answer::backward, std::make_shared<Answer>(parameters, world));
  });
}

using Step = std::function<void()>;
using MakeStep = Step (*)(const Tensors& parameters, const ProcessGroup& world,
                          const optim::AdamWOptions& options);
Checks sharded_optimizer(MakeStep make);
template <class Answer>
Checks sharded_optimizer() {
  return sharded_optimizer([](const Tensors& parameters, const ProcessGroup& world,
                              const optim::AdamWOptions& options) -> Step {
    return std::bind_front(&Answer::step, std::make_shared<Answer>(parameters, world, options));
  });
}

using ShardedLinear = Tensor (*)(const Tensor& x, const Tensor& shard, const ProcessGroup& world);
Checks full_sharding(ShardedLinear sharded_linear);

using ParallelMlp = Tensor (*)(const Tensor& x, const SplitMlp& mine, const ProcessGroup& world);
Checks tensor_parallel(ParallelMlp parallel_mlp);

using Schedule = void (*)(const Stage& stage, const ProcessGroup& world);
Checks pipeline(Schedule run_1f1b);

using Save = void (*)(const State& state, const Folder& folder, const ProcessGroup& world);
using Load = std::optional<State> (*)(const Folder& folder, const ProcessGroup& world);
Checks checkpoint(Save save, Load load);

}  // namespace checks
}  // namespace course
