// Runs a function on the ranks of a job. Depending on how the process was started, it is one of
// those ranks or their supervisor.

#include <cstdlib>
#include <thread>

#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/generator.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/final_drift_check.hpp>
#include <lockstep/distributed/launch/task.hpp>
#include <lockstep/distributed/launch/task_supervisor.hpp>
#include <lockstep/distributed/run.hpp>
#include <lockstep/nn/stale_modules.hpp>

namespace lockstep::dist {

using namespace detail;

namespace {

/// Calls `work`, and returns what it threw, or null.
std::exception_ptr error_of(const std::function<void()>& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

/// Runs `function` as this process's rank, and then fails if some of its output was lost. Only a
/// rank itself can check that, and the program's code after `dist::run` may not run there.
Task::Outcome run_task(Task& task, const RankFunction& function) {
  return task.end(error_of([&] {
    ProcessGroup* world = task.start();
    if (world == nullptr) return;
    function(*world);
    try {
      os::flush_stdout("dist::run");
    } catch (const Error&) {
      if (!RankSignals::is_stopping()) throw;
    }
  }));
}

int run_job(const RunOptions& options, const RankFunction& function) {
  constexpr const char* kOp = "dist::run";
  if (const std::optional<Assignment> assigned = take_assignment()) {
    const TensorsBeforeJob tensors;
    const int exit_code = run_task(*Task::assigned(kOp, options, *assigned), function).exit_code;
    if (assigned->rank <= 0) tensors.record_changes(assigned->job->changed_tensors());
    std::exit(exit_code);
  }
  refuse_unknown_launcher(kOp);
  const std::optional<LaunchInfo> launch = find_launch();
  const Settings settings(kOp, options, launch);
  if (launch && !needs_task_supervisor(settings, *launch)) {
    Task task(settings, *launch);
    return run_task(task, function).exit_code;
  }

  choose_traffic(settings, launch);  // This throws if the job would need MPI.
  if (settings.ranks > 1 || settings.max_restarts > 0) {
    const TensorsBeforeJob tensors;
    const Supervised end = launch ? supervise_task(settings, *launch) : supervise(settings);
    tensors.mark_stale(end.job->changed_tensors());
    return end.exit_code;
  }
  const auto job = std::make_shared<JobStore>(1);
  Task task(settings, job, 0);
  if (const std::exception_ptr error = run_task(task, function).error)
    std::rethrow_exception(error);
  return job->stop_signal() != 0 ? report_stop(job->stop_signal()) : 0;
}

}  // namespace

int run(const RunOptions& options, const RankFunction& function) {
  int exit_code = 1;
  const std::exception_ptr error = error_of([&] {
    os::reserve_standard_descriptors();
    stop_tracing_outside_ranks();
    if (job_history.begun++ > 0) {
      fail(
          "[dist::run] can be called once in a process, and not after dist::init; dist::spawn can "
          "be called many times");
    }
    job_history.is_running = true;  // It stays set, so that no dist::init can follow.
    exit_code = run_job(options, function);
  });
  if (error) report(text_of(error));
  return exit_code;
}

void spawn(const RunOptions& options, const RankFunction& function) {
  if (options.device == DeviceType::CUDA) {
    fail("[dist::spawn] thread ranks run on the CPU; use dist::run for GPUs");
  }
  if (options.max_restarts != 0) fail("[dist::spawn] threads cannot be restarted; use dist::run");
  os::reserve_standard_descriptors();
  RunOptions on_cpu = options;
  on_cpu.device = DeviceType::CPU;
  const Settings settings("dist::spawn", on_cpu, std::nullopt);
  const auto job = std::make_shared<JobStore>(settings.ranks);
  std::vector<std::exception_ptr> errors(job->size());
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < job->size() && !job->first_failed(); ++rank) {
      try {
        // Each thread rank starts with a copy of the caller's generator, as a process rank would.
        threads.emplace_back([&, rank, generator = default_generator()] {
          default_generator() = generator;
          Rank own(job, rank);
          errors[rank] = own.end(error_of([&] { function(own.start(settings)); }));
        });
      } catch (...) {
        errors[rank] = std::current_exception();
        record_error(*job, rank, errors[rank]);
      }
    }
  }
  if (const std::optional<int> first = job->first_failed()) std::rethrow_exception(errors[*first]);
  if (const std::optional<std::string> drift = check_final_drift(*job))
    throw CollectiveError(*drift);
}

}  // namespace lockstep::dist
