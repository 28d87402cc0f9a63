#pragma once

// The model's file: safetensors, with all that is needed to use the weights in its metadata.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lockstep/data/safetensors.hpp>

#include "model.hpp"

namespace cnn {

inline constexpr std::int64_t kMinSize = 4, kMaxSize = 4096, kMaxWidth = 512;

/// How a picture becomes a model's input.
struct Preprocessing {
  std::int64_t size;              ///< The side of the input, which is square.
  double crop;                    ///< The share of the picture's shorter side that it shows.
  std::vector<double> mean, std;  ///< Of each channel, for values from 0 to 1.
};

/// All there is to know about a model, apart from its weights.
struct Spec {
  Config config;
  Preprocessing preprocessing;
  std::vector<std::string> classes = {};  ///< Their names. Published weights have none.
  /// The `picture_id` of each file that has trained the model, so that none is used to test it.
  std::set<std::uint64_t> trained_on = {};
};

/// Returns the architecture as --model spells it.
const char* name_of(Architecture architecture);
/// The reverse of `name_of`. Throws for any other name.
Architecture architecture_of(const std::string& name);
/// The preprocessing of a new model, which is also that of ResNet-18's published weights.
Preprocessing default_preprocessing(const Config& config);

/// Returns the metadata to save with the weights. Throws if a class's name is not UTF-8.
lockstep::data::Metadata to_metadata(const Spec& spec);
/// Whether `path` is a file that --save wrote.
bool is_own_model(const std::string& path);
/// Reads the header of a file that --save wrote, or of ResNet-18's published weights. Throws for
/// any other file.
Spec load_spec(const std::string& path);

/// Makes the model with the weights in `path`. If `new_head` is set, its last layer gets random
/// weights instead. Throws if the file does not fit `config`.
std::unique_ptr<lockstep::nn::Layer> load_model(
    const std::string& path, const Config& config, bool new_head = false,
    const lockstep::dist::ProcessGroup* sharded_over = nullptr);

}  // namespace cnn
