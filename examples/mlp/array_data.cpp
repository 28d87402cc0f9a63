#include "array_data.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include <lockstep/lockstep.hpp>

#include "table/survey.hpp"
#include "table/text.hpp"

namespace mlp {
namespace {

using namespace lockstep;
using Names = std::vector<std::string>;

const Names& input_names() {
  static const Names names{"x", "images", "features", "data", "inputs"};
  return names;
}

/// Finds an array whose name joins one of `stems` to one of `parts`, such as "x_train" or
/// "Train_X". Returns an undefined tensor if there is none.
Tensor find_array(const StateDict& file, const Names& stems, const Names& parts) {
  for (const std::string& part : parts) {
    for (const std::string& stem : stems) {
      for (const auto& [name, array] : file) {
        const std::string key = name_key(name);
        if (key == name_key(concat(stem, ' ', part)) || key == concat(part, ' ', stem))
          return array;
      }
    }
  }
  return {};
}

[[noreturn]] void refuse_names(const std::string& path, const StateDict& file, const char* wanted) {
  Names names;
  for (const auto& [name, array] : file) names.push_back(name);
  refuse(path, "has no ", wanted, "; its arrays are ", names.empty() ? "none" : listed(names, 10));
}

/// Calls `visit(rows, first_row)` for one block of rows after another, converted to float64.
/// Converting the whole array at once could take too much memory.
template <class Visit>
void for_each_block(const Tensor& all, const Visit& visit) {
  const std::int64_t step = std::max<std::int64_t>(1, (1 << 18) / all.size(1));
  for (std::int64_t row = 0; row < all.size(0); row += step) {
    visit(all.slice(0, row, row + step).to(DType::Float64), row);
  }
}

Tensor as_rows(const Tensor& array) { return array.reshape({array.size(0), -1}); }

void require_usable(const std::string& path, const Tensor& array, const char* what) {
  if (array.dim() == 0 || array.numel() == 0)
    refuse(path, "has ", what, " of shape ", array.shape());
  if (!is_floating_point(array.dtype())) return;
  for_each_block(as_rows(array), [&](const Tensor& rows, std::int64_t first_row) {
    const std::vector<double> values = rows.to_vector<double>();
    const auto bad =
        std::ranges::find_if(values, [](double x) { return !(std::abs(x) <= kLargestNumber); });
    if (bad == values.end()) return;
    refuse(path, "has ", *bad, " among the ", what, ", at index ",
           first_row + (bad - values.begin()) / rows.size(1), "; they must be finite, up to 1e100");
  });
}

/// Accepts a vector of labels, a column of labels or one-hot rows, and returns a vector.
Tensor one_label_per_row(const std::string& path, const Tensor& labels, std::int64_t rows) {
  if (labels.size(0) == rows && labels.numel() == rows) return labels.flatten();
  if (labels.size(0) == rows && labels.dim() == 2) {
    const Tensor classes = labels.argmax(1);
    const Tensor one_hot = classes.unsqueeze(1) == arange(labels.size(1));
    if (equal(one_hot.to(labels.dtype()), labels)) return classes;
  }
  refuse(path, "has labels of shape ", labels.shape(),
         ", not one value or one-hot row for each of ", rows, " samples");
}

std::optional<Arrays> find_pair(const std::string& path, const StateDict& file,
                                const Names& parts) {
  Tensor inputs = find_array(file, input_names(), parts);
  Tensor labels = find_array(file, {"y", "labels", "label", "targets", "target"}, parts);
  if (parts.back().empty() && file.size() == 2 && file.contains("arr_0") &&
      file.contains("arr_1")) {
    inputs = file.at("arr_0");
    labels = file.at("arr_1");
  }
  if (!inputs.defined() && !labels.defined()) return std::nullopt;
  if (!inputs.defined() || !labels.defined()) refuse_names(path, file, "labels for its inputs");
  require_usable(path, inputs, "inputs");
  require_usable(path, labels, "labels");
  return Arrays{path, inputs, one_label_per_row(path, labels, inputs.size(0))};
}

bool is_npy(const std::string& path) {
  return name_key(std::filesystem::path(path).extension().string()) == ".npy";
}

Arrays take_rows(const Arrays& all, const Split& split, bool test_rows) {
  std::vector<std::int64_t> rows;
  for (std::int64_t row = 0; row < all.inputs.size(0); ++row) {
    if (split.is_test(row) == test_rows) rows.push_back(row);
  }
  if (rows.empty()) refuse(all.path, "has too few rows to keep one in five for testing");
  const auto [inputs, labels] = data::TensorDataset(all.inputs, all.labels).get_batch(rows);
  return {all.path, inputs, labels};
}

double scale_of(const Moments& moments) {
  return moments.squares > 0 ? std::sqrt(moments.squares / moments.count) : 1;
}

/// Finds the inputs' means and scales. Each column of a matrix gets its own. All pixels of an image
/// share one, because a nearly constant corner pixel would otherwise have its noise magnified.
void fit_inputs(const Tensor& inputs, ModelSpec& spec) {
  std::vector<Moments> moments(inputs.dim() > 2 ? 1 : spec.inputs);
  for_each_block(as_rows(inputs), [&](const Tensor& rows, std::int64_t /*first_row*/) {
    const std::vector<double> values = rows.to_vector<double>();
    for (std::size_t i = 0; i < values.size(); ++i) moments[i % moments.size()].add(values[i]);
  });
  for (const Moments& column : moments) {
    spec.input_mean.push_back(column.mean);
    spec.input_scale.push_back(scale_of(column));
  }
}

std::int64_t class_number(const Arrays& arrays, double label) {
  if (label != std::floor(label) || std::abs(label) > 1e15) {
    refuse(arrays.path, "has the label ", label, ", which is not a class number; for --task ",
           "regression, say so");
  }
  return static_cast<std::int64_t>(label);
}

Column fit_classes(const ArraySet& set, bool count_from_zero) {
  std::set<std::int64_t> classes;
  for (const Arrays* arrays : {&set.train, &set.test}) {
    for (const double label : arrays->labels.to_vector<double>()) {
      classes.insert(class_number(*arrays, label));
    }
  }
  for (std::int64_t i = 0; count_from_zero && i < *classes.rbegin(); ++i) classes.insert(i);
  const std::int64_t rows = set.train.labels.size(0);
  if (!count_from_zero && (classes.size() < 2 || (rows >= 20 && 2 * std::ssize(classes) > rows))) {
    refuse(set.train.path, "has ", counted(std::ssize(classes), "different label"), " in ", rows,
           " rows, which makes no classes; for --task regression, say so");
  }
  Column target{.name = "label", .kind = Column::Kind::Category};
  for (const std::int64_t number : classes) target.categories.push_back(std::to_string(number));
  return target;
}

}  // namespace

ArraySet read_npz(const std::string& path, const std::string& test_path, const Split& split) {
  if (is_npy(path)) refuse(path, "holds one array; training needs an .npz file with x and y");
  const StateDict file = data::load_npz(path);
  const std::optional<Arrays> train = find_pair(path, file, {"train", ""});
  if (!train) refuse_names(path, file, "x and y, nor x_train and y_train");
  if (!test_path.empty()) return {*train, read_test_arrays(test_path)};
  for (const char* part : {"test", "val", "valid"}) {
    if (const std::optional<Arrays> test = find_pair(path, file, {part})) return {*train, *test};
  }
  if (!split.seed) return {*train, *train};
  return {take_rows(*train, split, false), take_rows(*train, split, true), split};
}

Arrays read_test_arrays(const std::string& path) {
  if (is_npy(path)) refuse(path, "holds one array; testing needs an .npz file with x and y");
  const StateDict file = data::load_npz(path);
  const std::optional<Arrays> test = find_pair(path, file, {"test", ""});
  if (!test) refuse_names(path, file, "x and y, nor x_test and y_test");
  return *test;
}

Arrays read_unlabelled_arrays(const std::string& path) {
  const StateDict file =
      is_npy(path) ? StateDict{{"x", data::load_npy(path)}} : data::load_npz(path);
  const Tensor inputs =
      file.size() == 1 ? file.begin()->second : find_array(file, input_names(), {"", "test"});
  if (!inputs.defined()) refuse_names(path, file, "x or x_test");
  require_usable(path, inputs, "inputs");
  return {path, inputs, {}};
}

ModelSpec fit_arrays(const ArraySet& set, bool regression, bool from_numpy, bool takes_bytes) {
  const Tensor& inputs = set.train.inputs;
  if (set.test.inputs[0].shape() != inputs[0].shape()) {
    refuse(set.test.path, "has test samples of shape ", set.test.inputs[0].shape(),
           ", but the training samples are ", inputs[0].shape());
  }
  ModelSpec spec;
  spec.inputs = inputs[0].numel();
  spec.takes_bytes = takes_bytes;
  if (from_numpy && !spec.takes_bytes) fit_inputs(inputs, spec);
  if (regression) {
    Moments moments;
    for (const double label : set.train.labels.to_vector<double>()) moments.add(label);
    spec.target = {"label", Column::Kind::Number, moments.mean, scale_of(moments)};
  } else {
    spec.target = fit_classes(set, !from_numpy);
  }
  return spec;
}

std::string describe_arrays(const ModelSpec& spec) {
  const char* scaling = spec.takes_bytes          ? " divided by 255"
                        : spec.input_mean.empty() ? ""
                                                  : " standardised";
  return concat(counted(spec.inputs, "input"), scaling, "; ",
                spec.is_regression()
                    ? concat("the label has mean ", spec.target.mean, ", sd ", spec.target.scale)
                    : concat(spec.target.width(), " classes: ", listed(spec.target.categories)));
}

Tensor encode_inputs(const Arrays& arrays, const ModelSpec& spec) {
  Tensor inputs = as_rows(arrays.inputs);
  if (inputs.size(1) != spec.inputs || (spec.takes_bytes && inputs.dtype() != DType::UInt8)) {
    refuse(arrays.path, "has samples of ", inputs.size(1), ' ', inputs.dtype(),
           " values, but the model takes ", spec.inputs, spec.takes_bytes ? " uint8" : "");
  }
  if (spec.input_mean.empty()) return inputs;
  const Tensor mean = tensor(spec.input_mean);
  const Tensor scale = tensor(spec.input_scale);
  Tensor result = zeros(inputs.shape());
  for_each_block(inputs, [&](const Tensor& rows, std::int64_t first_row) {
    result.slice(0, first_row, first_row + rows.size(0)).copy_((rows - mean) / scale);
  });
  return result;
}

Tensor encode_targets(const Arrays& arrays, const Column& target) {
  if (target.kind == Column::Kind::Number) {
    const Tensor labels = arrays.labels.to(DType::Float64).unsqueeze(1);
    return ((labels - target.mean) / target.scale).to(DType::Float32);
  }
  std::map<std::string, std::int64_t> classes;
  for (std::int64_t i = 0; i < target.width(); ++i) classes.emplace(target.categories[i], i);
  std::vector<std::int64_t> targets;
  for (const double label : arrays.labels.to_vector<double>()) {
    const auto found = classes.find(std::to_string(class_number(arrays, label)));
    if (found == classes.end()) {
      refuse(arrays.path, "has the label ", label, ", but the model's classes are ",
             listed(target.categories));
    }
    targets.push_back(found->second);
  }
  return tensor(targets);
}

}  // namespace mlp
