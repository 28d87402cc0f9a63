// Exercise 4: ring all-reduce from send and recv
//
// The task is in docs/exercises/4-ring.md. Grade it with ./run exercise 4.

#include "exercise.hpp"

using namespace course;

/// Overwrites `data`, a float32 vector of the same length on every rank, with its sum over the
/// ranks. A rank may send only to the next one in the ring, and may call no collective.
void ring_all_reduce(const Tensor& data, const ProcessGroup& world) { todo(); }

// Leave this as it is. It hands your answer to the checks.
int main(int argc, char** argv) { return run_checks(checks::ring(ring_all_reduce), argc, argv); }
