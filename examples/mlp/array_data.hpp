#pragma once

// Data that is numbers already: NumPy's files, and images.

#include "model.hpp"
#include "split.hpp"

namespace mlp {

struct Arrays {
  std::string path;  ///< For messages.
  lockstep::Tensor inputs;
  lockstep::Tensor labels;
};

struct ArraySet {
  Arrays train;
  Arrays test;
  Split split = {};  ///< What divided them, if the files did not.
};

/// The test arrays are those of `test_path`, else the file's own, else what `split` holds out.
ArraySet read_npz(const std::string& path, const std::string& test_path, Split split);
Arrays read_unlabelled_arrays(const std::string& path);

/// Images' classes count from 0, and only NumPy's inputs are standardised.
ModelSpec fit_arrays(const ArraySet& set, bool regression, bool from_numpy);
std::string describe_arrays(const ModelSpec& spec);

lockstep::Tensor encode_inputs(const Arrays& arrays, const ModelSpec& spec);
lockstep::Tensor encode_targets(const Arrays& arrays, const Column& target);

}  // namespace mlp
