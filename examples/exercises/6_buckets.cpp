// Exercise 6: buckets that overlap with backward
//
// The task is in docs/exercises/6-buckets.md. Grade it with ./run exercise 6.

#include "exercise.hpp"

using namespace course;

/// While this object lives, each backward pass averages the gradients of `parameters` over the
/// ranks. It sends them in buckets of at least `bucket_bytes`, which travel while backward goes on.
/// Every parameter gets a gradient in every pass.
class BucketedDdp {
 public:
  BucketedDdp(const std::vector<Tensor>& parameters, const ProcessGroup& world,
              std::int64_t bucket_bytes)
      : world_(world) {
    todo();
  }

 private:
  // Add any members that you need.
  ProcessGroup world_;
};

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) { return run_checks(checks::buckets<BucketedDdp>(), argc, argv); }
