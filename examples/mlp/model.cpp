#include "model.hpp"

#include <lockstep/lockstep.hpp>

namespace mlp {

using namespace lockstep;

std::vector<std::int64_t> ModelSpec::widths() const {
  std::vector<std::int64_t> all = hidden;
  all.insert(all.begin(), inputs);
  all.push_back(target.width());
  return all;
}

nn::Sequential make_model(const ModelSpec& spec) {
  nn::Sequential model;
  std::int64_t inputs = spec.inputs;
  for (const std::int64_t width : spec.hidden) {
    model.append(nn::Linear(inputs, width));
    model.append(nn::ReLU());
    if (spec.dropout > 0) model.append(nn::Dropout(spec.dropout));
    inputs = width;
  }
  model.append(nn::Linear(inputs, spec.target.width()));
  return model;
}

Tensor loss_of(const ModelSpec& spec, const Tensor& outputs, const Tensor& targets) {
  return spec.is_regression() ? mse_loss(outputs, targets) : cross_entropy(outputs, targets);
}

}  // namespace mlp
