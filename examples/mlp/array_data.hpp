#pragma once

// Reads and preprocesses data that already consists of numbers: NumPy files and images.

#include "model.hpp"
#include "table/split.hpp"

namespace mlp {

struct Arrays {
  std::string path;  ///< The file's name, for error messages.
  lockstep::Tensor inputs;
  lockstep::Tensor labels;
};

struct ArraySet {
  Arrays train;
  Arrays test;
  Split split = {};  ///< The split that was used, if the files had no test arrays of their own.
};

/// Reads an .npz file. The test arrays come from `test_path` if that is not empty. Otherwise they
/// are the file's own test arrays or, if it has none, the rows that `split` holds out.
ArraySet read_npz(const std::string& path, const std::string& test_path, const Split& split);
/// Reads the arrays of --test-data from an .npz file.
Arrays read_test_arrays(const std::string& path);
/// Reads only the inputs, from an .npy or .npz file.
Arrays read_unlabelled_arrays(const std::string& path);

/// Works out a model's inputs, scaling and classes from the data. For NumPy data, the classes are
/// the labels that occur, and the inputs are standardised unless the model `takes_bytes`. For
/// images, the classes run from 0 to the highest label, and the inputs are not standardised.
ModelSpec fit_arrays(const ArraySet& set, bool regression, bool from_numpy, bool takes_bytes);
/// A line that tells the user how the arrays are preprocessed.
std::string describe_arrays(const ModelSpec& spec);

/// Flattens each sample into a row, and standardises it if `spec` has means and scales.
lockstep::Tensor encode_inputs(const Arrays& arrays, const ModelSpec& spec);
/// Turns the labels into class indices, or for regression into a standardised column.
lockstep::Tensor encode_targets(const Arrays& arrays, const Column& target);

}  // namespace mlp
