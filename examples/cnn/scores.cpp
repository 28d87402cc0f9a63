#include "scores.hpp"

#include <numeric>

#include <lockstep/lockstep.hpp>

#include "../common/score_formulas.hpp"
#include "../common/steps.hpp"

namespace cnn {

using namespace lockstep;

common::Description describe(const Data& data, const nn::Layer& net) {
  using Use = common::Metric::Use;
  const Spec& spec = data.spec;
  common::Description description{
      .program = kProgram,
      .data = data.name,
      .notes = data.notes,
      .train_samples = data.train ? data.train->size() : 0,
      .test_samples = data.test->size(),
      .model = common::concat(name_of(spec.config.architecture), " of width ", spec.config.width,
                              " for ", spec.preprocessing.size, 'x', spec.preprocessing.size,
                              " pixels and ", spec.config.classes, " classes"),
      .scoring = {.metrics = {{"test_accuracy", "accuracy", true},
                              {"test_balanced_accuracy", "balanced accuracy", true, Use::Summary},
                              {"baseline_accuracy", "baseline", true, Use::Baseline}},
                  .chart_title = "Accuracy, %",
                  .baseline = "the baseline always guesses the commonest class, " +
                              common::excerpt(spec.classes.at(data.commonest_class)),
                  .classes = spec.classes}};
  for (const Tensor& parameter : net.parameters()) {
    const Shape whole = dist::whole_shape(parameter);
    description.parameters +=
        std::accumulate(whole.begin(), whole.end(), std::int64_t{1}, std::multiplies());
  }
  return description;
}

common::Evaluation score(const Flags& flags, const Data& data, nn::Layer& net,
                         const dist::ProcessGroup& world) {
  std::vector<double> own;  // Each picture's class, and then the one predicted for it.
  const auto loss_of = [&](const Tensor& logits, const Tensor& labels) {
    const auto pairs = stack({labels, logits.argmax(1)}, 1).to_vector<double>();
    own.insert(own.end(), pairs.begin(), pairs.end());
    return cross_entropy(logits, labels, {.ignore_index = std::nullopt});
  };
  const std::int64_t batch =
      flags.global_batch_size(world.size()) / world.size() / flags.accumulate;
  common::Evaluation test =
      common::evaluate(net, *data.test, world, loss_of, {}, std::max<std::int64_t>(batch, 1));

  const std::vector<double> all = world.all_gather(tensor(own)).to_vector<double>();
  std::vector<common::ScoredRow> rows, guesses;
  for (std::size_t i = 0; i < all.size(); i += 2) {
    rows.push_back({all[i], all[i + 1]});
    guesses.push_back({all[i], static_cast<double>(data.commonest_class)});
  }
  const auto classes = common::count_classes(rows, data.spec.config.classes);
  const auto baseline = common::count_classes(guesses, data.spec.config.classes);
  test.scores = {accuracy(classes), balanced_accuracy(classes), accuracy(baseline)};
  test.details = {.baselines = {accuracy(baseline), balanced_accuracy(baseline)},
                  .classes = classes,
                  .confusion = common::confusion_of(rows),
                  .predictions = {}};
  return test;
}

}  // namespace cnn
