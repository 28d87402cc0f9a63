#include <algorithm>

#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/dropout_mask.hpp>
#include <lockstep/core/generator.hpp>

namespace lockstep::detail {

DropoutMask DropoutMask::next(std::int64_t elements, double p) {
  DropoutMask mask{.key = default_generator().next_dropout_key(),
                   .threshold = static_cast<std::int64_t>(p * 0x1p53),
                   .scale = p < 1 ? 1 / (1 - p) : 0,
                   .sample_elements = std::max<std::int64_t>(elements, 1),
                   .rank = 0,
                   .replicas = 1};
  const std::optional<BatchRecord> batch = current_training_batch(thread_role().ranks);
  if (batch && batch->rows > 0 && elements > 0 && elements % batch->rows == 0) {
    mask.sample_elements = elements / batch->rows;
    mask.rank = batch->rank;
    mask.replicas = batch->replicas;
  } else {
    mask.key = mix(mask.key, thread_role().rank);
  }
  return mask;
}

}  // namespace lockstep::detail
