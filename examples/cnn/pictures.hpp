#pragma once

// Turns pictures of bytes, of any size, into a model's input.

#include <lockstep/data/dataset.hpp>
#include <lockstep/data/image.hpp>

#include "flags.hpp"
#include "model_file.hpp"

namespace cnn {

using Samples = std::shared_ptr<const lockstep::data::Dataset<2>>;

/// How to decode a file for this model.
lockstep::data::ReadImageOptions read_options(const Spec& spec);

/// Gives each picture of `samples` the model's size and channels. Without augmentation it takes the
/// picture's middle, and otherwise a random part.
Samples fitted(const Samples& samples, const Spec& spec, Augmentation augmentation);
/// Converts pictures that fit the model to floats, and normalises them.
Samples normalized(const Samples& samples, const Spec& spec);

}  // namespace cnn
