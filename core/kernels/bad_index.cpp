#include <lockstep/core/kernels/bad_index.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

void BadIndex::raise() const {
  if (kind != kLabel) {
    fail("[{}] index {} is out of range; it must lie in [0, {})",
         kind == kGather      ? "gather"
         : kind == kEmbedding ? "embedding"
                              : "index_select",
         value, limit);
  }
  fail("[cross_entropy] the target of row {} is {}, but with {} classes it must lie in [0, {})",
       position, value, limit, limit);
}

}  // namespace lockstep::detail
