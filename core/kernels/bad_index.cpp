#include <lockstep/core/kernels/bad_index.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

void BadIndex::raise() const {
  if (kind == kRecomputed) {
    fail(
        "[recompute] the function gave another result the second time, so the gradients would be "
        "wrong; do not change its parameters, or anything else that it captures, before backward");
  }
  if (kind == kProbability) {
    fail(
        "[binary_cross_entropy_with_logits] target {} is {:.7g}, but it must lie in [0, 1]; scale "
        "the targets, or give a weight of 0 to those that should be ignored",
        position, target);
  }
  if (kind != kLabel && kind != kNllLabel) {
    fail("[{}] index {} is out of range; it must lie in [0, {})",
         kind == kGather      ? "gather"
         : kind == kEmbedding ? "embedding"
                              : "index_select",
         value, limit);
  }
  fail("[{}] the target of row {} is {}, but with {} classes it must lie in [0, {})",
       kind == kLabel ? "cross_entropy" : "nll_loss", position, value, limit, limit);
}

}  // namespace lockstep::detail
