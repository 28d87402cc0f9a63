#include "model_file.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/error.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/linear.hpp>

#include "../common/command_line.hpp"

namespace cnn {
namespace {

using namespace lockstep;
using common::refuse;
using Json = nlohmann::json;

constexpr const char* kFormat = "lockstep-cnn";
constexpr const char* kFormatVersion = "1";

bool has_own_format(const data::Metadata& metadata) {
  return metadata.contains("format") && metadata.at("format") == kFormat;
}

/// Reads the model's sizes from the shapes of its first and its last layer.
Config config_in(const std::string& path, Architecture architecture) {
  std::map<std::string, Shape> shapes = data::load_safetensors_shapes(path);
  const Shape first =
      shapes[architecture == Architecture::Small ? "blocks.0.0.weight" : "conv1.weight"];
  const Shape last = shapes["fc.weight"];
  if (first.size() != 4 || last.size() != 2 || first[0] < 1 || first[0] > kMaxWidth ||
      (first[1] != 1 && first[1] != 3) || last[0] < 1) {
    refuse(path, "holds neither a model that lockstep-cnn saved, nor ResNet-18 with timm's or ",
           "torchvision's names, such as conv1.weight and fc.weight");
  }
  return {architecture, first[1], first[0], last[0]};
}

Spec own_spec(const std::string& path, data::Metadata metadata) {
  if (metadata["version"] != kFormatVersion) {
    refuse(path, "has format version ", common::excerpt(metadata["version"]),
           ", and this program reads version ", kFormatVersion, "; update Lockstep");
  }
  Spec spec{};
  Preprocessing& steps = spec.preprocessing;
  try {
    spec.config.architecture = architecture_of(metadata["model"]);
    Json::parse(metadata["classes"]).get_to(spec.classes);
    steps.size = common::parse_number("size", metadata["size"], kMinSize, kMaxSize);
    steps.crop = common::parse_number("crop", metadata["crop"], 0.5, 1.0);
    Json::parse(metadata["mean"]).get_to(steps.mean);
    Json::parse(metadata["std"]).get_to(steps.std);
    if (metadata.contains("trained_on"))
      Json::parse(metadata["trained_on"]).get_to(spec.trained_on);
  } catch (const std::exception& error) {
    refuse(path, "has damaged metadata: ", common::printable(error.what()));
  }
  spec.config = config_in(path, spec.config.architecture);
  if (std::ssize(spec.classes) != spec.config.classes ||
      std::ssize(steps.mean) != spec.config.channels || steps.std.size() != steps.mean.size())
    refuse(path, "has damaged metadata: its classes or channels are not those of its weights");
  return spec;
}

}  // namespace

const char* name_of(Architecture architecture) {
  return architecture == Architecture::Small ? "small" : "resnet18";
}

Architecture architecture_of(const std::string& name) {
  for (const Architecture known : {Architecture::Small, Architecture::ResNet18}) {
    if (name == name_of(known)) return known;
  }
  throw std::runtime_error("there is no model " + common::excerpt(name));
}

Preprocessing default_preprocessing(const Config& config) {
  const bool is_small = config.architecture == Architecture::Small;
  Preprocessing steps{is_small ? 32 : 224, is_small ? 1 : 0.95, {0.45}, {0.225}};
  if (config.channels == 3) {
    // These are the statistics of ImageNet's photos.
    steps.mean = {0.485, 0.456, 0.406};
    steps.std = {0.229, 0.224, 0.225};
  }
  return steps;
}

data::Metadata to_metadata(const Spec& spec) {
  for (const std::string& name : spec.classes) {
    for (std::string_view rest = name; !rest.empty();) {
      const common::Character letter = common::first_character(rest);
      if (letter.code < 0) refuse(name, "is a class whose name is not UTF-8; rename its folder");
      rest.remove_prefix(letter.length);
    }
  }
  const Preprocessing& steps = spec.preprocessing;
  // Readers of safetensors refuse a header of over 100 MB.
  constexpr std::size_t kMostRecorded = 2'000'000;
  std::vector<std::uint64_t> trained_on(spec.trained_on.begin(), spec.trained_on.end());
  trained_on.resize(std::min(trained_on.size(), kMostRecorded));
  return {{"format", kFormat},
          {"version", kFormatVersion},
          {"model", name_of(spec.config.architecture)},
          {"classes", Json(spec.classes).dump()},
          {"size", Json(steps.size).dump()},
          {"crop", Json(steps.crop).dump()},
          {"mean", Json(steps.mean).dump()},
          {"std", Json(steps.std).dump()},
          {"trained_on", Json(trained_on).dump()}};
}

bool is_own_model(const std::string& path) {
  try {
    return has_own_format(data::load_safetensors_metadata(path));
  } catch (const Error&) {
    return false;
  }
}

Spec load_spec(const std::string& path) {
  if (path.ends_with(".pth") || path.ends_with(".pt") || path.ends_with("pytorch_model.bin"))
    refuse(path, "is in PyTorch's own format; docs/cnn.md shows how to convert it to safetensors");
  const data::Metadata metadata = data::load_safetensors_metadata(path);
  if (has_own_format(metadata)) return own_spec(path, metadata);
  const Config config = config_in(path, Architecture::ResNet18);
  return {config, default_preprocessing(config)};
}

std::unique_ptr<nn::Layer> load_model(const std::string& path, const Config& config, bool new_head,
                                      const dist::ProcessGroup* sharded_over) {
  std::unique_ptr<nn::Layer> net;
  {
    const nn::SkipInit skip;
    net = make_model(config, sharded_over);
  }
  StateDict weights;
  for (const auto& [name, tensor] : data::load_safetensors(path)) {
    if (!new_head || !name.starts_with("fc.")) weights.insert(name, tensor);
  }
  const StateDict own = net->state_dict();
  if (new_head) {
    const nn::Linear head(own.at("fc.weight").size(1), config.classes);
    weights.insert("fc.weight", head.weight.detach());
    weights.insert("fc.bias", head.bias.detach());
  }
  // Older files lack the batch norms' counters, which no result depends on.
  for (const auto& [name, tensor] : own) {
    if (name.ends_with("num_batches_tracked") && !weights.contains(name))
      weights.insert(name, tensor.clone());
  }
  try {
    net->load_state_dict(weights);
  } catch (const Error& error) {
    refuse(path, "does not hold the weights of ", name_of(config.architecture), ": ", error.what());
  }
  return net;
}

}  // namespace cnn
