#include "data.hpp"

#include <algorithm>
#include <filesystem>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/factories.hpp>

#include "../common/idx_images.hpp"
#include "array_data.hpp"
#include "array_scale.hpp"
#include "held_out.hpp"
#include "image_data.hpp"
#include "table/encoding.hpp"
#include "table/inference.hpp"
#include "table/likeness.hpp"

namespace mlp {
namespace {

using namespace lockstep;
namespace fs = std::filesystem;

void require_same_kind(const std::string& path, const ModelSpec& spec, bool is_table) {
  if (spec.table && !is_table) refuse(path, "is not a CSV file, as the training data was");
  if (!spec.table && is_table) refuse(path, "is a table, but the model takes images or arrays");
}

Data load_table(const DataSource& source, const Flags& flags, const ModelSpec* stored,
                Split& split) {
  const TableOptions& options = flags.table;
  if (!flags.test_data.empty()) split = {};
  ModelSpec spec;
  std::vector<std::string> notes;
  EncodedTable table;
  if (stored != nullptr) {
    spec = *stored;
    table = encode_table(TableFile::like(*spec.table, source.path, options), *spec.table,
                         &spec.target, options, split);
  } else {
    const TableFile file(source.path, options, {options.label});
    const Inference found = infer_schema(file, options, flags.regression, split);
    spec.inputs = found.schema.width();
    spec.target = found.target;
    spec.table = found.schema;
    notes = found.summary;
    table = encode_table(file, found.schema, &found.target, options, split, &found.survey);
  }
  if (split.seed) spec.split_seed = split.seed;
  notes.insert(notes.end(), table.notes.begin(), table.notes.end());

  EncodedRows test = split.seed ? table.held_out : table.kept;
  if (!flags.test_data.empty() && !flags.evaluate) {
    const EncodedTable other = encode_table(TableFile::like(*spec.table, flags.test_data, options),
                                            *spec.table, &spec.target, options, {});
    test = other.kept;
    notes.insert(notes.end(), other.notes.begin(), other.notes.end());
  }
  return {source.description,
          {table.kept.inputs, table.kept.targets},
          {test.inputs, test.targets},
          spec,
          notes};
}

ArraySet read_arrays(const DataSource& source, const Flags& flags, const Split& split) {
  if (source.kind == DataKind::Images) return read_images(source.path);
  if (source.kind == DataKind::Generated) return generate_images();
  if (!flags.evaluate || flags.test_data.empty())
    return read_npz(source.path, flags.test_data, split);
  const Arrays test = read_test_arrays(flags.test_data);
  return {test, test};
}

Data load_arrays(const DataSource& source, const Flags& flags, const ModelSpec* stored,
                 Split& split) {
  const bool is_npz = source.kind == DataKind::Arrays;
  const ArraySet set = read_arrays(source, flags, split);
  split = set.split;
  const bool takes_bytes = is_npz && !flags.resumes_version_1
                               ? are_pixels(set.train.inputs)
                               : set.train.inputs.dtype() == DType::UInt8;
  ModelSpec spec =
      stored != nullptr ? *stored : fit_arrays(set, flags.regression, is_npz, takes_bytes);
  if (split.seed) spec.split_seed = split.seed;
  if (stored == nullptr && !flags.resumes_version_1)
    spec.record.magnitudes = magnitudes_of(set.train.inputs);
  const auto encode = [&](const Arrays& arrays, bool is_from_training_array) {
    Samples samples(encode_inputs(arrays, spec), encode_targets(arrays, spec.target));
    if (!is_from_training_array)
      require_same_scale(arrays.path, arrays.inputs, spec.record.magnitudes);
    return samples;
  };
  std::vector<std::string> notes;
  if (is_npz) notes.push_back(describe_arrays(spec));
  return {source.description, encode(set.train, stored == nullptr),
          encode(set.test, split.seed.has_value()), spec, notes};
}

/// Returns the index of the commonest class, or for regression the label's mean.
double baseline_of(const Samples& samples, const ModelSpec& spec) {
  const std::vector<double> targets = samples.targets().to_vector<double>();
  if (spec.is_regression()) {
    double total = 0;
    for (const double target : targets) total += label_of(spec, target);
    return total / static_cast<double>(targets.size());
  }
  std::vector<std::int64_t> rows(spec.target.width());
  for (const double target : targets) ++rows[static_cast<std::size_t>(target)];
  return static_cast<double>(std::ranges::max_element(rows) - rows.begin());
}

}  // namespace

Samples::Sample Samples::scaled(const Sample& stored) const {
  const auto& [inputs, targets] = stored;
  if (!features_.empty()) return {apply_features(features_, inputs), targets};
  return {inputs.dtype() == DType::UInt8 ? inputs / 255 : inputs.to(DType::Float32), targets};
}

Samples Samples::with_features(const Features& features) const {
  Samples samples = *this;
  samples.features_ = features;
  return samples;
}

Samples Samples::expanded(Device device) const {
  const Tensor inputs = features_.empty() ? inputs_ : apply_features(features_, inputs_);
  return {inputs.to(device), targets_.to(device)};
}

Samples Samples::to_if_small(Device device) const {
  const std::int64_t values = features_.empty() ? inputs_.numel() : size() * width_of(features_);
  const std::int64_t bytes =
      values * (inputs_.dtype() == DType::UInt8 ? 1 : 4) + targets_.numel() * 8;
  return bytes <= free_memory(device).value_or(0) / 4 ? expanded(device) : *this;
}

std::string Samples::fingerprint() const {
  return concat(to_string(inputs_.shape()), " with checksum ",
                checksum(inputs_) + checksum(targets_));
}

Samples Samples::subset(const std::vector<bool>& marks, bool marked) const {
  std::vector<std::int64_t> rows;
  for (std::int64_t row = 0; row < size(); ++row) {
    if (marks.at(row) == marked) rows.push_back(row);
  }
  const auto [inputs, targets] = stored_.get_batch(rows);
  return {inputs, targets};
}

DataKind kind_of(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse(path, "cannot be opened: ", error.message());
  if (!fs::exists(status)) refuse(path, "does not exist");
  if (fs::is_directory(status)) return DataKind::Images;
  if (!fs::is_regular_file(status)) {
    refuse(path, "is a pipe or a device; the data may be read more than once, so save ",
           "it to a file first");
  }
  const std::string extension = name_key(fs::path(path).extension().string());
  return extension == ".npz" || extension == ".npy" ? DataKind::Arrays : DataKind::Table;
}

DataSource find_data(const Flags& flags) {
  const std::string& path =
      flags.evaluate && !flags.test_data.empty() ? flags.test_data : flags.data;
  DataSource source{in_quotes(path), DataKind::Generated, path};
  if (path == "generated") {
    source.description = "a generated set";
  } else if (!path.empty()) {
    source.kind = kind_of(path);
  } else if (const std::optional<std::string> folder = common::find_fashion_mnist()) {
    source = {"Fashion-MNIST in " + in_quotes(*folder), DataKind::Images, *folder};
  } else {
    source.description = "a generated set, because Fashion-MNIST is not installed";
    source.path = "generated";
  }
  if (source.kind == DataKind::Images) common::require_idx_images(source.path);

  const bool is_file = source.kind == DataKind::Table || source.kind == DataKind::Arrays;
  if (!flags.test_data.empty() && (!is_file || kind_of(flags.test_data) != source.kind)) {
    throw std::runtime_error("--test-data and --data must both be CSV files, or both .npz files");
  }
  if (flags.split && !is_file)
    throw std::runtime_error("--split needs a CSV or .npz file as --data");
  if (source.kind != DataKind::Table && flags.table.is_given()) {
    throw std::runtime_error(
        "--label, --ignore, --categorical, --header, --decimal, --dates, --missing and --encoding "
        "need a CSV file as --data");
  }
  return source;
}

Data load_data(const DataSource& source, const Flags& flags, const ModelSpec* stored) {
  const bool is_table = source.kind == DataKind::Table;
  if (stored != nullptr) require_same_kind(source.path, *stored, is_table);
  const LoadWithSplit load = [&](Split& split) {
    Data data = is_table ? load_table(source, flags, stored, split)
                         : load_arrays(source, flags, stored, split);
    if (data.train.size() == 0 || data.test.size() == 0) {
      refuse(source.path, "has too few rows to keep one in five for testing; give --test-data");
    }
    return data;
  };
  // A set of images has a published test set, which stays whole so that scores can be compared.
  const bool is_file = is_table || source.kind == DataKind::Arrays;
  Split none;
  Data data = is_file && !flags.evaluate ? load_apart(load, flags, stored) : load(none);
  if (is_file && flags.evaluate) leave_out_trained_rows(data, source.path);
  if (stored == nullptr) {
    data.spec.hidden = flags.hidden;
    data.spec.dropout = flags.dropout;
  }
  std::optional<double>& baseline = data.spec.record.baseline;
  if (!flags.evaluate) baseline = baseline_of(data.train, data.spec);
  // A model of an earlier release has its label's mean, but not its commonest class.
  if (!baseline)
    baseline =
        data.spec.is_regression() ? data.spec.target.mean : baseline_of(data.train, data.spec);
  return data;
}

Samples load_unlabelled(const std::string& path, const Flags& flags, const ModelSpec& spec,
                        std::vector<std::string>& notes) {
  const DataKind kind = kind_of(path);
  if (kind == DataKind::Images) refuse(path, "is a folder, not a CSV, .npy or .npz file");
  require_same_kind(path, spec, kind == DataKind::Table);
  if (kind == DataKind::Arrays) {
    const Arrays arrays = read_unlabelled_arrays(path);
    const Tensor inputs = encode_inputs(arrays, spec);
    require_same_scale(path, arrays.inputs, spec.record.magnitudes);
    return {inputs, arange(inputs.size(0))};
  }
  const TableFile file = TableFile::like(*spec.table, path, flags.table);
  require_like_training(file, *spec.table);
  const EncodedTable table = encode_table(file, *spec.table, nullptr, flags.table, {});
  notes = table.notes;
  return {table.kept.inputs, tensor(table.lines)};
}

}  // namespace mlp
