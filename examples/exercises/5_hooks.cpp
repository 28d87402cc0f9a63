// Exercise 5: gradient hooks
//
// The task is in docs/exercises/5-hooks.md. Grade it with ./run exercise 5.

#include "exercise.hpp"

using namespace course;

/// While this object lives, each backward pass averages the gradients of `parameters` over the
/// ranks. It sends each gradient as soon as that is ready.
class HookedDdp {
 public:
  HookedDdp(const std::vector<Tensor>& parameters, const ProcessGroup& world) { todo(); }

  // Add a destructor that removes the hooks, and any members that you need.
};

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) { return run_checks(checks::hooks<HookedDdp>(), argc, argv); }
