#include "predict.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <set>

#include <lockstep/lockstep.hpp>

#include "../common/spreadsheet.hpp"
#include "data.hpp"
#include "folders.hpp"

namespace cnn {
namespace {

using namespace lockstep;
namespace fs = std::filesystem;
using common::text_cell;

/// Goes by the file's extension, or by its content if it has none, as `data::ImageFolder` does.
bool is_picture(const fs::path& file) {
  static const std::set<std::string> kExtensions{".jfif", ".jpe", ".jpeg", ".jpg", ".png"};
  if (file.has_extension()) return kExtensions.contains(lower_case(file.extension()));
  if (std::error_code is_broken; !fs::is_regular_file(file, is_broken)) return false;
  std::string start(4, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start.starts_with("\x89PNG") || start.starts_with("\xff\xd8\xff");
}

/// The file `path`, or the pictures at any depth in that folder. A sample's label is its index.
struct PictureFiles : data::Dataset<2> {
  PictureFiles(const std::string& path, const data::ReadImageOptions& options) : read(options) {
    if (!fs::is_directory(path)) {
      files = {path};
      return;
    }
    std::vector<std::string> others;
    for (fs::recursive_directory_iterator entry(path), end; entry != end; ++entry) {
      if (is_hidden(*entry)) {
        entry.disable_recursion_pending();
      } else if (entry->is_symlink() || !entry->is_directory()) {
        (is_picture(entry->path()) ? files : others).push_back(entry->path());
      }
    }
    if (files.empty()) common::refuse(path, "has no PNG or JPEG pictures");
    std::ranges::sort(files);
    if (!others.empty())
      std::cerr << kProgram << ": left out as not PNG or JPEG files: " << common::listed(others)
                << '\n';
  }

  std::int64_t size() const override { return std::ssize(files); }
  Sample get(std::int64_t index) const override {
    return {data::read_image(files.at(index), read), full({}, index, {.dtype = DType::Int64})};
  }

  data::ReadImageOptions read;
  std::vector<std::string> files;
};

/// Returns the names of --classes, or else those in the model's file, or else numbers.
std::vector<std::string> class_names(const Flags& flags, const Spec& spec) {
  if (flags.classes.empty()) {
    std::vector<std::string> names = spec.classes;
    while (std::ssize(names) < spec.config.classes) names.push_back(std::to_string(names.size()));
    return names;
  }
  std::ifstream file(flags.classes);
  if (!file) common::refuse(flags.classes, "cannot be read");
  std::vector<std::string> names;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("\ufeff")) line.erase(0, std::string_view("\ufeff").size());
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) names.push_back(line);
  }
  if (std::ssize(names) != spec.config.classes) {
    common::refuse(flags.classes, "has ", common::counted(std::ssize(names), "name"),
                   ", but the model has ", spec.config.classes, " classes");
  }
  return names;
}

}  // namespace

void predict(const Flags& flags, Device device) {
  const Spec spec = spec_for(flags);
  const std::vector<std::string> classes = class_names(flags, spec);
  const auto pictures = std::make_shared<PictureFiles>(flags.predict, read_options(spec));
  const data::DataLoader<2> loader(normalized(fitted(pictures, spec, Augmentation::None), spec),
                                   data::SequentialSampler(pictures->size()),
                                   {.batch_size = flags.global_batch_size(1),
                                    .device = device,
                                    .num_workers = std::min(get_num_threads(), 8)});
  const std::unique_ptr<nn::Layer> net = load_model(flags.load, spec.config);
  net->to(device);
  net->eval();
  const NoGradGuard no_grad;

  std::ostringstream table;
  table.exceptions(std::ios::badbit);  // Otherwise a lack of memory would silently drop rows.
  table << "file,class,probability";
  for (std::size_t i = 0; flags.probabilities && i < classes.size(); ++i)
    table << ',' << text_cell("probability_" + classes[i]);
  table << '\n';
  for (const auto& [x, indices] : loader.epoch(0)) {
    const Tensor batch = softmax((*net)(x), 1);
    for (std::int64_t row = 0; row < x.size(0); ++row) {
      const std::string& file = pictures->files[static_cast<std::size_t>(indices[row].item())];
      const std::vector<double> chances = batch[row].to_vector<double>();
      const auto best = std::ranges::max_element(chances);
      if (!std::isfinite(*best)) common::refuse(flags.load, "gives outputs that are not finite");
      table << text_cell(file) << ',' << text_cell(classes[best - chances.begin()]) << ','
            << std::fixed << std::setprecision(4) << *best << std::defaultfloat
            << std::setprecision(6);
      for (std::size_t i = 0; flags.probabilities && i < chances.size(); ++i)
        table << ',' << chances[i];
      table << '\n';
    }
  }
  common::write_csv(flags.output, table.view());
}

}  // namespace cnn
