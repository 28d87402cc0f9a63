#include "data.hpp"

#include <algorithm>
#include <filesystem>

#include <lockstep/lockstep.hpp>

#include "../common/idx_images.hpp"
#include "folders.hpp"

namespace cnn {
namespace {

using namespace lockstep;
using common::concat;
using common::refuse;
using Names = std::vector<std::string>;

/// Gives the model the data's classes. A loaded model keeps its last layer if it has the same ones,
/// or if it has as many and their names are not known.
void set_classes(Data& data, const Names& classes, const Flags& flags) {
  Spec& spec = data.spec;
  const bool is_same =
      spec.classes.empty() ? spec.config.classes == std::ssize(classes) : spec.classes == classes;
  if (flags.evaluate && !is_same) {
    refuse(flags.load, "has ", spec.config.classes,
           " classes, which are not those of the data: ", common::listed(classes),
           "; fine-tune it first");
  }
  if (classes.size() < 2)
    refuse(flags.data, "has only one class, ", common::listed(classes),
           "; a classifier needs two or more");
  data.needs_new_head = !flags.load.empty() && !is_same;
  if (data.needs_new_head) data.notes.emplace_back("the loaded model gets a new last layer");
  spec.classes = classes;
  spec.config.classes = std::ssize(classes);
}

std::int64_t commonest(const std::vector<std::int64_t>& labels) {
  std::vector<std::int64_t> counts(std::ranges::max(labels) + 1);
  for (const std::int64_t label : labels) ++counts[label];
  return std::ranges::max_element(counts) - counts.begin();
}

Data load_idx_files(const Flags& flags, const dist::ProcessGroup& world) {
  const StateDict files = dist::load_once_per_host(world, flags.data, [&] {
                            const auto [train, test] = common::read_idx_images(flags.data);
                            return dist::HostData{{{"train", train.images},
                                                   {"train_labels", train.labels},
                                                   {"test", test.images},
                                                   {"test_labels", test.labels}}};
                          }).tensors;
  const Tensor images = files.at("train");
  if (images.dim() != 3 || images.dtype() != DType::UInt8)
    refuse(flags.data, "has images of ", images.dtype(), ' ', images.shape(), ", not of bytes in ",
           "[count, height, width]");

  const bool is_fashion = std::filesystem::canonical(flags.data).filename() == "fashion-mnist";
  Data data{.spec = spec_for(flags), .name = is_fashion ? "Fashion-MNIST" : "IDX images"};
  Spec& spec = data.spec;
  if (flags.load.empty()) {
    spec.config.channels = 1;
    spec.preprocessing = default_preprocessing(spec.config);
    spec.preprocessing.size = flags.size.value_or(std::clamp(images.size(1), kMinSize, kMaxSize));
    spec.preprocessing.crop = 1;
  }
  const auto labels = files.at("train_labels").to_vector<std::int64_t>();
  const std::int64_t last =
      std::max(std::ranges::max(labels),
               std::ranges::max(files.at("test_labels").to_vector<std::int64_t>()));
  Names classes;
  if (is_fashion) {
    classes = {"T-shirt", "trouser", "pullover", "dress", "coat",
               "sandal",  "shirt",   "sneaker",  "bag",   "ankle boot"};
  }
  while (std::ssize(classes) <= last) classes.push_back(std::to_string(classes.size()));
  set_classes(data, classes, flags);

  const auto samples = [&](const std::string& part, Augmentation augmentation) {
    const Tensor pictures = files.at(part).unsqueeze(1);
    const Samples stored = std::make_shared<data::TensorDataset<2>>(
        pictures, files.at(part + "_labels").to(DType::Int64));
    const std::int64_t size = spec.preprocessing.size;
    const bool is_ready = pictures[0].shape() == Shape{spec.config.channels, size, size} &&
                          spec.preprocessing.crop == 1 && augmentation == Augmentation::None;
    return normalized(is_ready ? stored : fitted(stored, spec, augmentation), spec);
  };
  if (!flags.evaluate) data.train = samples("train", flags.augmentation);
  data.test = samples("test", Augmentation::None);
  data.commonest_class = commonest(labels);
  std::string label_text;
  for (const std::int64_t label : labels) label_text += std::to_string(label) + ' ';
  data.fingerprint = concat(images.shape(), " with checksum ", hash_of(label_text));
  return data;
}

Data load_folders(const Flags& flags) {
  Data data{.spec = spec_for(flags)};
  // A model that is only scored keeps its classes, of which the folder may lack some.
  const Folders folders = find_pictures(flags, flags.evaluate ? data.spec.classes : Names{},
                                        data.spec.trained_on, read_options(data.spec));
  data.name = folders.name;
  data.notes = folders.notes;
  set_classes(data, folders.test.folder->classes(), flags);

  const auto samples = [&](const Selection& part, Augmentation augmentation) {
    const auto chosen = std::make_shared<data::Subset<2>>(part.folder, part.indices);
    return normalized(fitted(chosen, data.spec, augmentation), data.spec);
  };
  data.test = samples(folders.test, Augmentation::None);
  data.commonest_class = commonest((folders.train.folder ? folders.train : folders.test).labels());
  if (flags.evaluate) return data;
  data.train = samples(folders.train, flags.augmentation);
  data.spec.trained_on = folders.trained_on;
  data.fingerprint = folders.train.fingerprint();
  return data;
}

}  // namespace

Spec spec_for(const Flags& flags) {
  Spec spec{};
  if (flags.load.empty()) {
    const Config usual = flags.architecture == Architecture::ResNet18 ? kResNet18 : kSmall;
    spec.config = {usual.architecture, 3, flags.width.value_or(usual.width), 0};
    spec.preprocessing = default_preprocessing(spec.config);
  } else {
    spec = load_spec(flags.load);
    if (flags.architecture && flags.architecture != spec.config.architecture) {
      refuse(flags.load, "holds the model ", name_of(spec.config.architecture), ", but --model is ",
             name_of(*flags.architecture));
    }
  }
  if (flags.size) spec.preprocessing.size = *flags.size;
  return spec;
}

Data load_data(const Flags& flags, const dist::ProcessGroup& world) {
  return flags.is_idx ? load_idx_files(flags, world) : load_folders(flags);
}

}  // namespace cnn
