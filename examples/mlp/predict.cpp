#include "predict.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <span>

#include <lockstep/lockstep.hpp>

#include "../common/spreadsheet.hpp"
#include "data.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// Returns `text` as a CSV cell. A number stays one, even if it has a sign.
std::string spreadsheet_safe(const std::string& text) {
  const bool is_number = text.find_first_not_of("+-.0123456789eE") == std::string::npos &&
                         read_number(text, Decimal::Point);
  return is_number ? text : common::text_cell(text);
}

/// Collects the predictions as CSV text.
class PredictionTable {
 public:
  PredictionTable(const ModelSpec& spec, bool with_each_class)
      : spec_(spec), with_each_class_(with_each_class) {
    text_.exceptions(std::ios::badbit);  // Otherwise a lack of memory would silently drop rows.
    for (const std::string& name : spec.target.categories)
      classes_.push_back(spreadsheet_safe(name));
    const bool is_named = !spec.table || spec.table->has_header;
    text_ << (spec.table ? "line," : "index,")
          << (is_named ? spreadsheet_safe(spec.target.name) : "label")
          << (spec.is_regression() ? "" : ",probability");
    for (std::size_t i = 0; with_each_class && i < classes_.size(); ++i)
      text_ << ',' << spreadsheet_safe("probability_" + spec.target.categories[i]);
    text_ << '\n';
  }

  void add(std::int64_t row, std::span<const double> outputs) {
    text_ << row << ',';
    if (spec_.is_regression()) {
      const Column& target = spec_.target;
      // Print enough digits to show a millionth of the label's deviation, however large its mean
      // is.
      const double extra = std::log10(1 + std::abs(target.mean) / target.scale);
      text_ << std::setprecision(6 + static_cast<int>(std::min(extra + 1, 11.0)))
            << label_of(spec_, outputs[0]) << '\n';
      return;
    }
    const auto best = std::ranges::max_element(outputs);
    double total = 0;
    for (const double logit : outputs) total += std::exp(logit - *best);
    text_ << classes_[best - outputs.begin()] << ',' << std::fixed << std::setprecision(4)
          << 1 / total << std::defaultfloat << std::setprecision(9);
    for (std::size_t i = 0; with_each_class_ && i < outputs.size(); ++i)
      text_ << ',' << std::exp(outputs[i] - *best) / total;
    text_ << '\n';
  }

  /// Writes the table to `path`, or to stdout if that is empty. The file is opened only now, so a
  /// bad input row leaves an existing file untouched.
  void write(const std::string& path) const { common::write_csv(path, text_.view()); }

 private:
  const ModelSpec& spec_;
  bool with_each_class_;
  std::vector<std::string> classes_;
  std::ostringstream text_;
};

}  // namespace

void predict(const Flags& flags, const ModelSpec& spec, Device device) {
  if (flags.probabilities && spec.is_regression())
    refuse(flags.load, "predicts a number, so it has no classes for --probabilities");
  std::vector<std::string> notes;
  const Samples samples =
      load_unlabelled(flags.predict, flags, spec, notes).with_features(spec.features);
  for (const std::string& note : notes) std::cerr << "lockstep-mlp: " << note << '\n';

  nn::Sequential model = make_model(spec);
  model.load_state_dict(data::load_safetensors(flags.load));
  model.to(device);
  model.eval();
  const NoGradGuard no_grad;

  PredictionTable table(spec, flags.probabilities);
  const std::int64_t width = spec.target.width();
  data::DataLoader loader(samples, data::SequentialSampler(samples.size()), {.batch_size = 500});
  for (const auto& [x, rows] : loader.epoch(0)) {
    const std::vector<double> outputs = model(x.to(device)).to_vector<double>();
    if (!std::ranges::all_of(outputs, [](double value) { return std::isfinite(value); })) {
      refuse(flags.predict, "gives outputs that are not finite; check its values and the weights");
    }
    std::span<const double> rest = outputs;
    for (const std::int64_t row : rows.to_vector<std::int64_t>()) {
      table.add(row, rest.first(width));
      rest = rest.subspan(width);
    }
  }
  table.write(flags.output);
}

}  // namespace mlp
