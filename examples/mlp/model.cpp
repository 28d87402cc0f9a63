#include "model.hpp"

#include <lockstep/lockstep.hpp>

namespace mlp {

using namespace lockstep;

std::vector<std::int64_t> ModelSpec::widths() const {
  std::vector<std::int64_t> all = hidden;
  all.insert(all.begin(), features.empty() ? inputs : width_of(features));
  all.push_back(target.width());
  return all;
}

nn::Sequential make_model(const ModelSpec& spec, const dist::ProcessGroup* sharded_over) {
  nn::Sequential model;
  const std::vector<std::int64_t> widths = spec.widths();
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    if (i > 0) model.append(nn::ReLU());
    if (i > 0 && spec.dropout > 0) model.append(nn::Dropout(spec.dropout));
    nn::Linear layer(widths[i], widths[i + 1]);
    if (sharded_over != nullptr) {
      model.append(dist::FullySharded(std::move(layer), *sharded_over));
    } else {
      model.append(std::move(layer));
    }
  }
  return model;
}

}  // namespace mlp
