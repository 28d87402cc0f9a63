#include <algorithm>

#include <lockstep/core/batch_record.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/kernels/dropout_mask.hpp>

namespace lockstep::detail {

BatchWindow& BatchWindow::current() {
  thread_local BatchWindow window;
  return window;
}

DropoutMask DropoutMask::next(std::int64_t elements, double p, const BatchWindow& window) {
  DropoutMask mask{.key = default_generator().next_dropout_key(),
                   .threshold = static_cast<std::int64_t>(p * 0x1p53),
                   .scale = p < 1 ? 1 / (1 - p) : 0,
                   .sample_elements = std::max<std::int64_t>(elements, 1),
                   .first = 0,
                   .stride = 0};
  if (GeneratorScope::is_active())
    return mask;  // A loader's fetch has its own seed for each sample.
  const auto [rank, ranks] = replica_role();
  const std::optional<BatchRecord> batch = current_training_batch();
  const BatchWindow::Range rows =
      window.rows.value_or(BatchWindow::Range{0, batch ? batch->rows : 0, 0});
  const std::int64_t width = rows.length > 0 ? elements / rows.length : 0;
  const BatchWindow::Range columns = window.columns.value_or(BatchWindow::Range{0, width, width});
  if (!batch || elements == 0 || elements != rows.length * columns.length) {
    // The elements' places are unknown, so all that can be done is not to repeat a mask.
    mask.key = mix(mask.key, rank);
    if (rows.first > 0 || columns.first > 0)
      mask.key = mix(mix(mask.key, rows.first), columns.first);
    return mask;
  }
  mask.sample_elements = columns.length;
  mask.stride = batch->replicas * columns.whole;
  mask.first = batch->rank * columns.whole + rows.first * mask.stride + columns.first;
  // Where only some ranks share a batch, those that share another must not repeat their masks.
  if (batch->replicas != ranks && batch->rank != rank) mask.key = mix(mask.key, rank - batch->rank);
  return mask;
}

}  // namespace lockstep::detail
