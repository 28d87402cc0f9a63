#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/sequential.hpp>

#include "features.hpp"
#include "table/schema.hpp"
#include "training_record.hpp"

namespace mlp {

/// Describes a model apart from its weights: its shape, and how data is turned into its inputs.
struct ModelSpec {
  std::int64_t inputs = 0;  ///< The values in a sample, before `features` apply.
  std::vector<std::int64_t> hidden;
  double dropout = 0;
  Column target;  ///< Holds the classes' names, or for regression the label's mean and scale.

  /// How a sample's values become the first layer's inputs. If it is empty, they are its inputs.
  Features features;

  /// How a table's cells become values. It is empty for a model of images or arrays.
  std::optional<Schema> table;

  // These are for a model of images or arrays. The vectors have one value for each input, or one
  // value for all inputs, or no values if the inputs are not standardised.
  bool takes_bytes = false;
  std::vector<double> input_mean, input_scale;

  /// The seed that chose the test rows. Further training on the same file uses it again, so that
  /// those rows stay unseen.
  std::optional<std::uint64_t> split_seed;
  TrainingRecord record;

  bool is_regression() const { return target.kind == Column::Kind::Number; }
  /// The number of inputs, then each hidden width, then the number of outputs.
  std::vector<std::int64_t> widths() const;
};

/// Builds the layers, with random weights. If `sharded_over` is given, each Linear is sharded over
/// that group as soon as it is made, so that no rank ever holds the whole model.
lockstep::nn::Sequential make_model(const ModelSpec& spec,
                                    const lockstep::dist::ProcessGroup* sharded_over = nullptr);

}  // namespace mlp
