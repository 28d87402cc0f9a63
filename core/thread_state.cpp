#include <unistd.h>

#include <lockstep/core/thread_state.hpp>

namespace lockstep::detail {

bool is_main_thread() { return gettid() == getpid(); }

}  // namespace lockstep::detail
