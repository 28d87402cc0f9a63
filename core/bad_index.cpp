#include <lockstep/core/bad_index.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail {

void BadIndex::raise() const {
  if (kind == kRow) fail("[gather_rows] row {} is out of range for {} rows", value, limit);
  fail("[cross_entropy] the target of row {} is {}, but with {} classes it must lie in [0, {})",
       position, value, limit, limit);
}

}  // namespace lockstep::detail
