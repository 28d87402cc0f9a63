#include <lockstep/autograd/recompute.hpp>

namespace lockstep::detail {
namespace {

thread_local bool recomputing = false;

}  // namespace

bool is_recomputing() { return recomputing; }

}  // namespace lockstep::detail
