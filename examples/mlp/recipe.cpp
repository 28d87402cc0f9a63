#include "recipe.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iomanip>

#include <lockstep/lockstep.hpp>

#include "held_out.hpp"
#include "saved_settings.hpp"
#include "training_loss.hpp"

namespace mlp {
namespace {

using namespace lockstep;

// With fewer rows than these, in all or in a weighted rare class, a validation loss is mostly
// noise.
constexpr std::int64_t kMinRowsToValidate = 50;
constexpr double kMinRareRowsToValidate = 30;

/// Whether each input is a column with its own meaning, as in a table or a matrix.
bool is_tabular(const ModelSpec& spec) {
  return spec.table || (!spec.takes_bytes && std::ssize(spec.input_mean) == spec.inputs);
}

/// Rounds to two digits, so that the printed setting is the one that is used.
double two_digits(double value) { return std::stod(concat(std::setprecision(2), value)); }

/// Returns the rows of the smallest rare class, if there is one. A class is rare if the commonest
/// has 20 times its rows. One with very few rows does not count, because it may be a misspelling.
std::optional<double> rare_class_rows(const Data& data) {
  constexpr double kRatio = 20;
  constexpr double kMinRows = 5;
  if (data.spec.is_regression()) return std::nullopt;
  std::vector<double> counts = class_counts(data.train.targets(), data.spec);
  const double most = std::ranges::max(counts);
  std::erase_if(counts, [&](double rows) { return rows < kMinRows || kRatio * rows > most; });
  return counts.empty() ? std::nullopt : std::optional(std::ranges::min(counts));
}

/// The mean and deviation of the standardised label, after the lowest and the highest 1% of the
/// values have been winsorised.
std::pair<double, double> winsorised_moments(const Tensor& targets) {
  const std::vector<double> sorted = sorted_sample(targets, 0);
  const std::size_t tail = (sorted.size() + 50) / 100;
  const Tensor values = tensor(sorted).clamp(sorted[tail], sorted[sorted.size() - 1 - tail]);
  return {values.mean().item(), sqrt(square(values - values.mean()).mean()).item()};
}

/// A label has a heavy tail if winsorising halves its deviation. It is then scaled without that
/// tail, since its other values would otherwise be too close together to learn.
void handle_heavy_tail(Plan& plan) {
  Data& data = plan.data;
  const Tensor targets = data.train.targets();
  const auto [mean, deviation] = winsorised_moments(targets);
  plan.huber_loss = deviation > 0 && 4 * deviation * deviation < targets.var().item();
  if (!plan.huber_loss || !plan.flags.load.empty()) return;
  for (Samples* samples : {&data.train, &data.test}) {
    const Tensor rescaled = (samples->targets().to(DType::Float64) - mean) / deviation;
    *samples = Samples(samples->inputs(), rescaled.to(DType::Float32));
  }
  data.spec.target.mean += mean * data.spec.target.scale;
  data.spec.target.scale *= deviation;
  data.notes.emplace_back("the label has a heavy tail, so training uses Huber's loss");
}

/// Sets each setting that was not given, and lists those as flags.
class Chooser {
 public:
  Chooser(Flags& flags, const Data& data) : flags_(flags), data_(data), rows_(data.train.size()) {}

  void choose_model() {
    if (!flags_.load.empty()) return;
    if (is_open("--hidden")) note("--hidden", hidden_as_flag(flags_.hidden));
    if (!flags_.hidden.empty()) choose("--dropout", flags_.dropout, 0.1);
  }

  void choose_batch_size() {
    if (flags_.batch_size_per_rank) return;
    const auto size = std::bit_floor(static_cast<std::uint64_t>(2 * std::sqrt(rows_)));
    choose("--batch-size", flags_.batch_size, std::clamp<std::uint64_t>(size, 16, 1024));
  }

  void choose_optimizer(const std::vector<std::int64_t>& hidden) {
    if (is_open("--optimizer")) {
      flags_.adamw = is_open("--lr") && is_open("--momentum");
      note("--optimizer", flags_.adamw ? "adamw" : "sgd");
    }
    if (!flags_.adamw) return choose("--lr", flags_.sgd_lr, 0.01);
    // A narrow layer has larger weights, so it needs larger steps.
    const double width = hidden.empty() ? 1 : static_cast<double>(std::ranges::max(hidden));
    const double rate = 0.002 * std::sqrt(256 / width);
    choose("--lr", flags_.adamw_lr, two_digits(rate));
    // AdamW forgets over 1 / (rate * decay) steps. That span should follow the length of an epoch
    // (Wang and Aitchison, 2024).
    const auto span = static_cast<double>(std::max<std::int64_t>(20 * steps_per_epoch(), 600));
    choose("--weight-decay", flags_.weight_decay,
           hidden.empty() ? 0 : two_digits(1 / (rate * span)));
  }

  void choose_class_weight() {
    if (!is_open("--class-weight") || !rare_class_rows(data_)) return;
    flags_.balanced = true;
    note("--class-weight", "balanced");
  }

  void choose_epochs() {
    constexpr std::int64_t kFixedSteps = 600;
    if (!is_open("--epochs")) return;
    flags_.auto_epochs =
        is_open("--validation") ? flags_.patience > 0 || can_validate() : flags_.validation > 0;
    flags_.epochs = flags_.auto_epochs
                        ? common::kMaxAutoEpochs
                        : std::clamp<std::int64_t>(kFixedSteps / steps_per_epoch(), 10, 200);
    note("--epochs", flags_.auto_epochs ? "auto" : concat(flags_.epochs));
  }

  void choose_stopping() {
    constexpr double kMaxValidationRows = 10'000;
    if (flags_.auto_epochs || flags_.patience > 0) {
      choose("--validation", flags_.validation,
             two_digits(std::min(0.15, kMaxValidationRows / static_cast<double>(rows_))));
    }
    if (!flags_.auto_epochs) return;
    // An epoch of a small table has few steps, so the wait must be longer.
    constexpr std::int64_t kWaitSteps = 800;
    choose("--patience", flags_.patience,
           std::clamp<std::int64_t>(kWaitSteps / steps_per_epoch(), 10, 100));
    // The end is not known in advance, so averaging the weights takes the place of a falling rate.
    if (is_open("--schedule")) {
      flags_.cosine_schedule = false;
      note("--schedule", "constant");
    }
  }

  /// Smoothing keeps the model from growing overconfident in the long run of early stopping.
  void choose_label_smoothing() {
    if (flags_.validation > 0 && !data_.spec.is_regression() && !data_.spec.hidden.empty())
      choose("--label-smoothing", flags_.label_smoothing, 0.05);
  }

  const std::string& choices() const { return choices_; }

 private:
  bool can_validate() const {
    const std::optional<double> rare = flags_.balanced ? rare_class_rows(data_) : std::nullopt;
    return rows_ >= kMinRowsToValidate && (!rare || *rare >= kMinRareRowsToValidate);
  }
  std::int64_t steps_per_epoch() const { return (rows_ - 1) / flags_.batch_size + 1; }
  bool is_open(const char* flag) const { return !flags_.given.contains(flag); }
  void note(const char* flag, const std::string& value) {
    choices_ += concat(' ', flag, ' ', value);
  }

  template <class Setting, class Value>
  void choose(const char* flag, Setting& setting, Value value) {
    if (!is_open(flag)) return;
    setting = value;
    note(flag, concat(value));
  }

  Flags& flags_;
  const Data& data_;
  std::int64_t rows_;
  std::string choices_;
};

void choose_settings(Flags& flags, Data& data) {
  ModelSpec& spec = data.spec;
  Chooser chooser(flags, data);
  const bool follows_recipe = is_tabular(spec) && !flags.resumes_version_1;
  if (follows_recipe) {
    take_saved_settings(flags);
    chooser.choose_model();
    if (flags.load.empty()) {
      spec.hidden = flags.hidden;
      spec.dropout = flags.dropout;
    }
    chooser.choose_batch_size();
    chooser.choose_optimizer(spec.hidden);
    chooser.choose_class_weight();
    chooser.choose_epochs();
  }
  chooser.choose_stopping();
  if (follows_recipe) chooser.choose_label_smoothing();
  if (!chooser.choices().empty()) data.notes.push_back("chose" + chooser.choices());
  if (flags.balanced && spec.is_regression())
    throw std::runtime_error("--class-weight balanced needs classes, and this is a regression");
  if (flags.label_smoothing > 0 && spec.is_regression())
    throw std::runtime_error("--label-smoothing needs classes, and this is a regression");
}

Features choose_features(const Plan& plan) {
  const Flags& flags = plan.flags;
  const Data& data = plan.data;
  const ModelSpec& spec = data.spec;
  if (!is_tabular(spec)) return {};
  if (Features saved = saved_features(flags, plan.fingerprint); !saved.empty()) return saved;
  if (flags.resumes_version_1 || spec.hidden.empty())
    return spec.table ? standard_features(*spec.table) : Features();
  return fit_features(data.train.inputs(), spec.table ? &*spec.table : nullptr,
                      spec.record.split == SplitKind::Last);
}

/// With class weights, the split is stratified. The validation loss could otherwise miss the rare
/// class that makes up much of the training loss.
std::vector<bool> mark_validation_rows(const Flags& flags, const Data& data) {
  const auto mark = [&](const Tensor& inputs) {
    return validation_rows(inputs, data.spec, flags.validation,
                           data.spec.split_seed.value_or(flags.seed));
  };
  if (!flags.balanced) return mark(data.train.inputs());
  std::vector<std::vector<std::int64_t>> classes(data.spec.target.width());
  const std::vector<std::int64_t> targets = data.train.targets().to_vector<std::int64_t>();
  for (std::int64_t row = 0; row < std::ssize(targets); ++row) classes[targets[row]].push_back(row);
  std::vector<bool> marks(targets.size());
  for (const std::vector<std::int64_t>& rows : classes) {
    if (rows.size() < 2) continue;
    const std::vector<bool> own = mark(data.train.inputs().index_select(0, tensor(rows)));
    for (std::size_t i = 0; i < rows.size(); ++i) marks[rows[i]] = own[i];
  }
  return marks;
}

void split_for_validation(Plan& plan) {
  const Data& data = plan.data;
  const std::vector<bool> marks = mark_validation_rows(plan.flags, data);
  for (std::int64_t row = 0; row < std::ssize(marks); ++row)
    (marks[row] ? plan.validation_rows : plan.training_rows).push_back(row);
  if (plan.validation_rows.empty() || plan.training_rows.empty()) {
    throw std::runtime_error(concat("--validation ", plan.flags.validation, " cannot divide ",
                                    counted(data.train.size(), "training row"),
                                    "; give another share, or a number of --epochs"));
  }
  plan.data.notes.push_back("held out for validation: " +
                            counted(std::ssize(plan.validation_rows), "further sample"));
}

}  // namespace

Plan make_plan(const Flags& flags, const Data& data) {
  Plan plan{flags, data, flags.checkpoint.empty() ? "" : data.train.fingerprint()};
  ModelSpec& spec = plan.data.spec;
  if (!flags.evaluate) {
    choose_settings(plan.flags, plan.data);
    if (flags.load.empty()) spec.features = choose_features(plan);
    if (spec.is_regression() && is_tabular(spec) && !flags.resumes_version_1)
      handle_heavy_tail(plan);
    if (plan.flags.validation > 0) split_for_validation(plan);
  }
  plan.data.train = plan.data.train.with_features(spec.features);
  plan.data.test = plan.data.test.with_features(spec.features);
  // A checkpoint without a description identifies a table by the model's inputs.
  if (flags.resumes_version_1)
    plan.fingerprint = plan.data.train.expanded(Device::cpu()).fingerprint();
  return plan;
}

}  // namespace mlp
