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
  if (GeneratorScope::is_active())
    return mask;  // A loader's fetch has its own seed for each sample.
  const auto [rank, ranks] = thread_role();
  std::optional<BatchRecord> batch;
  for (int replicas = ranks; replicas > 0 && !batch; --replicas)
    batch = current_training_batch(replicas);
  if (!batch || batch->rows == 0 || elements == 0 || elements % batch->rows != 0) {
    mask.key = mix(mask.key, rank);
    return mask;
  }
  mask.sample_elements = elements / batch->rows;
  mask.rank = batch->rank;
  mask.replicas = batch->replicas;
  // Where only some ranks share a batch, those that share another must not repeat their masks.
  if (batch->replicas != ranks && batch->rank != rank) mask.key = mix(mask.key, rank - batch->rank);
  return mask;
}

}  // namespace lockstep::detail
