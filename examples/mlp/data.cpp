#include "data.hpp"

#include <filesystem>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/factories.hpp>

#include "array_data.hpp"
#include "image_data.hpp"
#include "table/encoding.hpp"
#include "table/inference.hpp"
#include "table/likeness.hpp"

namespace mlp {
namespace {

using namespace lockstep;
namespace fs = std::filesystem;

/// No rows are held out if --test-data provides the test rows, or if the run only evaluates.
Split choose_split(const Flags& flags, const ModelSpec* stored) {
  if (!flags.test_data.empty() || flags.evaluate) return {};
  return {stored != nullptr ? stored->split_seed.value_or(flags.seed) : flags.seed};
}

void require_same_kind(const std::string& path, const ModelSpec& spec, bool is_table) {
  if (spec.table && !is_table) refuse(path, "is not a CSV file, as the training data was");
  if (!spec.table && is_table) refuse(path, "is a table, but the model takes images or arrays");
}

Data load_table(const DataSource& source, const Flags& flags, const ModelSpec* stored) {
  const TableOptions& options = flags.table;
  const Split split = choose_split(flags, stored);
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
  if (!flags.test_data.empty()) {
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

Data load_arrays(const DataSource& source, const Flags& flags, const ModelSpec* stored) {
  const bool is_npz = source.kind == DataKind::Arrays;
  const ArraySet set = is_npz ? read_npz(source.path, flags.test_data, choose_split(flags, stored))
                       : source.kind == DataKind::Images ? read_images(source.path)
                                                         : generate_images();
  ModelSpec spec = stored != nullptr ? *stored : fit_arrays(set, flags.regression, is_npz);
  if (set.split.seed) spec.split_seed = set.split.seed;
  const auto encode = [&](const Arrays& arrays) {
    return Samples(encode_inputs(arrays, spec), encode_targets(arrays, spec.target));
  };
  std::vector<std::string> notes;
  if (is_npz) notes.push_back(describe_arrays(spec));
  return {source.description, encode(set.train), encode(set.test), spec, notes};
}

}  // namespace

Samples::Sample Samples::scaled(const Sample& stored) {
  const auto& [inputs, targets] = stored;
  return {inputs.dtype() == DType::UInt8 ? inputs / 255 : inputs.to(DType::Float32), targets};
}

Samples Samples::to_if_small(Device device) const {
  const std::int64_t bytes =
      inputs_.numel() * (inputs_.dtype() == DType::UInt8 ? 1 : 4) + targets_.numel() * 8;
  return bytes <= free_memory(device).value_or(0) / 4
             ? Samples(inputs_.to(device), targets_.to(device))
             : *this;
}

std::string Samples::fingerprint() const {
  return concat(to_string(inputs_.shape()), " with checksum ",
                checksum(inputs_) + checksum(targets_));
}

DataKind kind_of(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse(path, "cannot be opened: ", error.message());
  if (!fs::exists(status)) refuse(path, "does not exist");
  if (fs::is_directory(status)) return DataKind::Images;
  if (!fs::is_regular_file(status)) {
    refuse(path, "is a pipe or a device; every rank reads the data, and more than once, so save ",
           "it to a file first");
  }
  const std::string extension = name_key(fs::path(path).extension().string());
  return extension == ".npz" || extension == ".npy" ? DataKind::Arrays : DataKind::Table;
}

DataSource find_data(const Flags& flags) {
  DataSource source{in_quotes(flags.data), DataKind::Generated, flags.data};
  if (flags.data == "generated") {
    source.description = "a generated set";
  } else if (!flags.data.empty()) {
    source.kind = kind_of(flags.data);
  } else if (const std::optional<std::string> folder = find_fashion_mnist()) {
    source = {"Fashion-MNIST in " + in_quotes(*folder), DataKind::Images, *folder};
  } else {
    source.description = "a generated set, because Fashion-MNIST is not installed";
    source.path = "generated";
  }
  if (source.kind == DataKind::Images) require_images(source.path);

  const bool is_file = source.kind == DataKind::Table || source.kind == DataKind::Arrays;
  if (!flags.test_data.empty() && (!is_file || kind_of(flags.test_data) != source.kind)) {
    throw std::runtime_error("--test-data and --data must both be CSV files, or both .npz files");
  }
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
  Data data = is_table ? load_table(source, flags, stored) : load_arrays(source, flags, stored);
  if (stored == nullptr) {
    data.spec.hidden = flags.hidden;
    data.spec.dropout = flags.dropout;
  }
  if (data.train.size() == 0 || data.test.size() == 0) {
    refuse(source.path, "has too few rows to keep one in five for testing; give --test-data");
  }
  return data;
}

Samples load_unlabelled(const std::string& path, const Flags& flags, const ModelSpec& spec,
                        std::vector<std::string>& notes) {
  const DataKind kind = kind_of(path);
  if (kind == DataKind::Images) refuse(path, "is a folder, not a CSV, .npy or .npz file");
  require_same_kind(path, spec, kind == DataKind::Table);
  if (kind == DataKind::Arrays) {
    const Tensor inputs = encode_inputs(read_unlabelled_arrays(path), spec);
    return {inputs, arange(inputs.size(0))};
  }
  const TableFile file = TableFile::like(*spec.table, path, flags.table);
  require_like_training(file, *spec.table);
  const EncodedTable table = encode_table(file, *spec.table, nullptr, flags.table, {});
  notes = table.notes;
  return {table.kept.inputs, tensor(table.lines)};
}

}  // namespace mlp
