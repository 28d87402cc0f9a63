#include "scores.hpp"

#include <cmath>

#include <lockstep/lockstep.hpp>

namespace mlp {

using namespace lockstep;

common::Criterion loss_of(const ModelSpec& spec) {
  return [regression = spec.is_regression()](const Tensor& outputs, const Tensor& targets) {
    return regression ? mse_loss(outputs, targets)
                      : cross_entropy(outputs, targets, {.ignore_index = std::nullopt});
  };
}

common::Scoring scoring_of(const ModelSpec& spec) {
  if (!spec.is_regression()) return {{{"test_accuracy", "accuracy", true}}, "Accuracy, %"};
  const std::string unit = spec.target.name.empty() ? "" : " in " + excerpt(spec.target.name);
  return {{{"test_rmse", "RMSE"}, {"test_mae", "MAE"}}, "Test error" + unit};
}

common::Evaluation evaluate(nn::Layer& net, const Data& data, const dist::ProcessGroup& replicas) {
  const ModelSpec& spec = data.spec;
  const common::Criterion score = [&](const Tensor& outputs, const Tensor& y) {
    const Tensor by_row = spec.is_regression() ? abs(outputs - y) : outputs.argmax(1) == y;
    return by_row.to(DType::Float64).mean();
  };
  common::Evaluation test = common::evaluate(net, data.test, replicas, loss_of(spec), {score});
  // The model predicts the standardised label, so its errors are in standard deviations.
  if (spec.is_regression())
    test.scores = {std::sqrt(test.loss) * spec.target.scale, test.scores[0] * spec.target.scale};
  return test;
}

}  // namespace mlp
