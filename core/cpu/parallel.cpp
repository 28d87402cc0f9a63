// The threads come from OpenMP because oneDNN's do. Two thread pools would compete for the cores.

#include <exception>

#include <omp.h>

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/threads.hpp>

namespace lockstep {

int get_num_threads() { return omp_get_max_threads(); }

void set_num_threads(int threads) {
  constexpr int kMaxThreads = 1024;
  if (threads < 1 || threads > kMaxThreads) {
    detail::fail("[set_num_threads] {} threads were asked for; give 1 to {}", threads, kMaxThreads);
  }
  omp_set_num_threads(threads);
}

void detail::cpu::run_in_parallel(std::int64_t count, std::int64_t max_threads,
                                  const RangeBody& body) {
  const std::int64_t parts = std::min<std::int64_t>(max_threads, get_num_threads());
  if (parts == 1) return body(0, count);
  std::exception_ptr error;
  // Use all of OpenMP's threads even if there are fewer parts. Changing their number would make it
  // end and start threads.
#pragma omp parallel for schedule(static, 1)
  for (std::int64_t part = 0; part < parts; ++part) {
    try {
      body(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
      // An exception that left the loop would abort the process.
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace lockstep
