#include "held_out.hpp"

#include <algorithm>

#include <lockstep/autograd/ops.hpp>

#include "row_facts.hpp"

namespace mlp {
namespace {

using Marks = std::vector<bool>;

constexpr const char* kNoRecordNote =
    "the model does not record its training rows, so any of them among the test rows flatter it";

/// Removes the test rows that are marked as `trained`, and says so.
void leave_out_test_rows(Data& data, const Marks& trained, const std::string& path) {
  const std::int64_t count = std::count(trained.begin(), trained.end(), true);
  if (count == 0) return;
  if (count == data.test.size())
    refuse(path, "has no rows to test on, because each repeats a training row; give other rows");
  data.test = data.test.subset(trained, false);
  data.notes.push_back(
      concat("left out of the test: ", counted(count, "row"), " that the model has trained on"));
}

/// Marks the test rows that trained the model in an earlier run.
Marks trained_earlier(const Data& data) {
  const RowFilter& filter = data.spec.record.rows;
  Marks trained(data.test.size());
  if (filter.empty()) return trained;
  const std::vector<std::uint64_t> keys = row_keys(data.test.inputs());
  if (!filter.overlaps(keys)) return trained;
  for (std::size_t row = 0; row < keys.size(); ++row) trained[row] = filter.contains(keys[row]);
  return trained;
}

/// In a regression, a row with another label is another measurement. Classes often agree by chance,
/// so leaving out only the rows whose classes agree would bias the score.
std::vector<std::uint64_t> sample_keys(const Samples& samples, const ModelSpec& spec) {
  std::vector<std::uint64_t> keys = row_keys(samples.inputs());
  if (!spec.is_regression()) return keys;
  const std::vector<std::uint64_t> labels = row_keys(samples.targets());
  for (std::size_t row = 0; row < keys.size(); ++row)
    keys[row] = Split::hash(keys[row]) ^ labels[row];
  return keys;
}

void leave_out_repeats(Data& data, const std::string& path) {
  std::vector<std::uint64_t> training = sample_keys(data.train, data.spec);
  std::ranges::sort(training);
  const std::vector<std::uint64_t> test = sample_keys(data.test, data.spec);
  Marks trained = trained_earlier(data);
  for (std::size_t row = 0; row < test.size(); ++row) {
    if (std::ranges::binary_search(training, test[row])) trained[row] = true;
  }
  leave_out_test_rows(data, trained, path);
}

/// Chooses the test rows from those that have not trained the model. A file that was only sorted
/// therefore gets the test rows that it had before.
Marks hold_out_unseen(const RowFacts& all, const TrainingRecord& record, std::uint64_t seed) {
  RowFacts unseen;
  std::vector<std::size_t> rows;
  for (std::size_t row = 0; row < all.keys.size(); ++row) {
    if (record.rows.contains(all.keys[row])) continue;
    rows.push_back(row);
    unseen.keys.push_back(all.keys[row]);
    if (!all.times.empty()) unseen.times.push_back(all.times[row]);
  }
  Marks held(all.keys.size());
  if (rows.empty()) return held;
  const bool is_mostly_new = 2 * rows.size() > all.keys.size();
  const double wanted = std::max(kTestShare * static_cast<double>(all.keys.size()),
                                 is_mostly_new ? 0 : static_cast<double>(record.test_rows));
  const Marks chosen = hold_out(unseen, wanted / static_cast<double>(rows.size()), seed);
  for (std::size_t i = 0; i < rows.size(); ++i) held[rows[i]] = chosen[i];
  return held;
}

/// Returns the rows to hold out, or nothing if `split` already marks the right ones.
std::optional<Marks> revise_split(const Split& split, const RowPatterns& found, SplitKind kind,
                                  const TrainingRecord& record) {
  const bool knows_rows = !record.rows.empty() && !found.must_repeat;
  const bool has_groups = found.has_repeats && !found.must_repeat;
  if (!knows_rows && !has_groups && kind == SplitKind::Random) return std::nullopt;
  Marks held = knows_rows ? hold_out_unseen(found.facts(kind), record, *split.seed)
                          : hold_out(found.facts(kind), kTestShare, *split.seed);
  for (std::size_t row = 0; row < held.size(); ++row) {
    if (held[row] != split.is_test(row)) return held;
  }
  return std::nullopt;
}

/// A model that was split but does not record its rows must go on with the same kind of split.
SplitKind choose_split_kind(const Flags& flags, const ModelSpec* stored, bool is_in_date_order) {
  const SplitKind before =
      stored != nullptr ? stored->record.split.value_or(SplitKind::Random) : SplitKind::Random;
  if (stored == nullptr || !stored->split_seed || !stored->record.rows.empty())
    return flags.split.value_or(is_in_date_order ? SplitKind::Last : before);
  if (flags.split && flags.split != before)
    refuse(flags.load, "was trained with the other --split, whose training rows would be tested");
  return before;
}

std::vector<std::string> describe_split(const RowPatterns& found, SplitKind kind) {
  std::vector<std::string> notes;
  if (kind == SplitKind::Last) {
    notes.push_back(found.date_column
                        ? concat("the test rows are the latest by ", excerpt(*found.date_column),
                                 "; --split random would test between the training dates")
                        : "the test rows are the last ones");
  }
  if (found.has_repeats && !found.must_repeat) {
    notes.push_back(concat("rows with the same inputs train or test together; ",
                           count_different(found.keys), " of ", found.keys.size(),
                           " are different"));
  }
  return notes;
}

/// Adds the training rows to the model's record. `found` describes the first load of the data.
void record_rows(Data& data, const RowPatterns& found, const Split& split) {
  std::vector<std::uint64_t> training, test;
  if (split.seed && !split.chosen) {
    for (std::int64_t row = 0; row < std::ssize(found.keys); ++row)
      (split.is_test(row) ? test : training).push_back(found.keys[row]);
  } else {
    training = row_keys(data.train.inputs());
    test = row_keys(data.test.inputs());
  }
  data.spec.record.rows.add(training, test);
}

}  // namespace

Data load_apart(const LoadWithSplit& load, const Flags& flags, const ModelSpec* stored) {
  Split split{stored != nullptr ? stored->split_seed.value_or(flags.seed) : flags.seed};
  std::optional<Data> data = load(split);
  if (flags.split && !split.seed)
    throw std::runtime_error("--split has no rows to choose, since the test rows are given");
  if (flags.resumes_version_1 && flags.split == SplitKind::Last)
    refuse(flags.checkpoint, "was made with random test rows, so it excludes --split last");
  if (flags.resumes_version_1) return std::move(*data);

  // A model of an earlier release keeps its split, and cannot have a complete record.
  const bool is_released = stored != nullptr && stored->split_seed && !stored->record.split;
  const RowPatterns found = find_patterns(
      {data->train.inputs(), split.seed ? data->test.inputs() : lockstep::Tensor(), split},
      data->spec);
  const SplitKind kind = choose_split_kind(flags, stored, found.is_in_date_order);
  if (stored != nullptr && stored->record.rows.empty()) data->notes.emplace_back(kNoRecordNote);
  if (is_released && split.seed) return std::move(*data);

  const std::string& test_path = flags.test_data.empty() ? flags.data : flags.test_data;
  if (split.seed) {
    if (std::optional<Marks> held = revise_split(split, found, kind, data->spec.record)) {
      if (std::find(held->begin(), held->end(), true) == held->end()) {
        refuse(flags.data, "has no rows to test on that do not repeat a training row; give ",
               "--test-data");
      }
      split.chosen = std::make_shared<const Marks>(std::move(*held));
      data.reset();  // The data must not be in memory twice.
      data = load(split);
    }
    for (std::string& note : describe_split(found, kind)) data->notes.push_back(std::move(note));
  }
  if (found.must_repeat) {
    if (!split.seed && row_keys(data->test.inputs()) == found.keys &&
        lockstep::equal(data->test.targets(), data->train.targets()))
      refuse(test_path, "has the training rows themselves; give other rows to test on");
    data->notes.emplace_back(
        "the inputs have so few values that test rows must repeat training rows");
  }
  // After a second load, other categories may be unknown, which can make new repeats.
  if (!found.must_repeat && (!split.seed || split.chosen)) leave_out_repeats(*data, test_path);
  if (is_released) return std::move(*data);

  TrainingRecord& record = data->spec.record;
  record.split = kind;
  if (split.seed) record.test_rows = data->test.size();
  if (!found.must_repeat) record_rows(*data, found, split);
  return std::move(*data);
}

void leave_out_trained_rows(Data& data, const std::string& path) {
  if (data.spec.record.rows.empty()) data.notes.emplace_back(kNoRecordNote);
  leave_out_test_rows(data, trained_earlier(data), path);
}

std::vector<bool> validation_rows(const lockstep::Tensor& train_inputs, const ModelSpec& spec,
                                  double share, std::uint64_t seed) {
  const SplitKind kind = spec.record.split.value_or(SplitKind::Random);
  return hold_out(find_patterns({train_inputs}, spec).facts(kind), share, seed);
}

}  // namespace mlp
