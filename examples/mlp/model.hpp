#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/sequential.hpp>

#include "table/schema.hpp"

namespace mlp {

/// All that a model is, apart from its weights: its shape, and how data becomes its inputs.
struct ModelSpec {
  std::int64_t inputs = 0;
  std::vector<std::int64_t> hidden;
  double dropout = 0;
  Column target;  ///< The classes' names, or for regression the label's mean and scale.

  std::optional<Schema> table;  ///< Empty for a model of images or arrays, which has these:
  bool takes_bytes = false;
  std::vector<double> input_mean, input_scale;  ///< For each input, or one for all, or none.

  /// Kept so that more training on the same file does not learn from its test rows.
  std::optional<std::uint64_t> split_seed;

  bool is_regression() const { return target.kind == Column::Kind::Number; }
  /// From the inputs to the outputs.
  std::vector<std::int64_t> widths() const;
};

/// With a group, each Linear is sharded over it as soon as it is made.
lockstep::nn::Sequential make_model(const ModelSpec& spec,
                                    const lockstep::dist::ProcessGroup* sharded_over = nullptr);

/// The mean over the rows.
lockstep::Tensor loss_of(const ModelSpec& spec, const lockstep::Tensor& outputs,
                         const lockstep::Tensor& targets);

}  // namespace mlp
