#pragma once

// Keeps the rows that train a model apart from those that test it. docs/scores.md gives the rules.

#include <functional>

#include "data.hpp"

namespace mlp {

/// Reads the data, and holds out the rows that the split marks. If the files have test rows of
/// their own, it uses those, and empties the split.
using LoadWithSplit = std::function<Data(Split& split)>;

/// Loads data for training, so that no test row repeats a row that trains the model or has trained
/// the `stored` one. It adds this run's rows to the model's record. `load` is called a second time
/// only if repeats or dates change the split. Throws if no test rows remain.
Data load_apart(const LoadWithSplit& load, const Flags& flags, const ModelSpec* stored);

/// Leaves out the test rows that have trained the model. Throws if none remain.
void leave_out_trained_rows(Data& data, const std::string& path);

/// Marks about `share` of the training rows, by the rules that chose the test rows.
std::vector<bool> validation_rows(const lockstep::Tensor& train_inputs, const ModelSpec& spec,
                                  double share, std::uint64_t seed);

}  // namespace mlp
