#include <cstdlib>
#include <utility>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/tracing/trace_file.hpp>
#include <lockstep/distributed/init.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/launch/task.hpp>
#include <lockstep/distributed/launch/task_supervisor.hpp>

namespace lockstep {
namespace detail {

struct JobAccess {
  /// Starts the task that `make` returns. It is given the number of this process's earlier jobs.
  static dist::Job start(const std::function<std::unique_ptr<Task>(int)>& make) {
    if (job_history.is_running.exchange(true))
      fail("[dist::init] this process is in a job already, or has called dist::run");
    try {
      os::reserve_standard_descriptors();
      stop_tracing_outside_ranks();
      return dist::Job(make(job_history.begun++));
    } catch (...) {
      job_history.is_running = false;
      throw;
    }
  }
};

namespace {

constexpr const char* kInit = "dist::init";

void require_no_failed_rank(const JobStore& job) {
  if (const std::optional<int> first = job.first_failed())
    throw dist::CollectiveError(message("[{}] rank {} {}", kInit, *first, job.failure(*first)));
}

std::unique_ptr<Task> lone_task(const Settings& settings) {
  return std::make_unique<Task>(settings, std::make_shared<JobStore>(1), 0);
}

}  // namespace

dist::Job init_on(const MpiMembership& membership, const dist::RunOptions& options) {
  return JobAccess::start([&](int /*earlier_jobs*/) {
    if (options.max_restarts != 0)
      fail("[{}] the ranks of a program's own communicator cannot be restarted", kInit);
    const std::optional<LaunchInfo> outer = find_launch(kInit);
    const LaunchInfo launch{.op = kInit,
                            .kind = LaunchInfo::Kind::Communicator,
                            .rank = membership.rank,
                            .size = membership.size,
                            .local_rank = membership.local_rank,
                            .local_size = membership.local_size,
                            .identity = message(" communicator {:x}", membership.id),
                            .process = outer ? outer->process : 0,
                            .variables = outer ? outer->variables : "unset",
                            .communicator = {{membership.fortran_handle, membership.handle_bytes,
                                              outer ? outer->local_rank : membership.local_rank,
                                              outer ? outer->local_size : membership.local_size}}};
    return std::make_unique<Task>(Settings(kInit, options, launch), launch);
  });
}

}  // namespace detail

namespace dist {

using namespace detail;

Job init(const RunOptions& options) {
  return JobAccess::start([&](int earlier_jobs) {
    if (const std::optional<Assignment> assigned = take_assignment())
      return Task::assigned(kInit, options, *assigned);
    refuse_unknown_launcher(kInit);
    std::optional<LaunchInfo> launch = find_launch(kInit);
    // The rest of the program may not expect to run several times, so the GPUs do not decide.
    RunOptions counted = options;
    if (!launch && !options.ranks && !os::get_env("LOCKSTEP_RANKS"))
      counted.ranks = options.default_cpu_ranks;
    const Settings settings(kInit, counted, launch);
    if (launch && !needs_task_supervisor(settings, *launch)) {
      if (earlier_jobs > 0) launch->identity += message(" job {}", earlier_jobs);
      return std::make_unique<Task>(settings, *launch);
    }
    choose_traffic(settings, launch);  // This throws if the job would need MPI.
    if (settings.ranks == 1 && settings.max_restarts == 0) return lone_task(settings);

    if (earlier_jobs > 0) {
      fail(
          "[{}] only a process's first job can start or restart ranks; use a launcher such as "
          "mpirun",
          kInit);
    }
    std::exit((launch ? supervise_task(settings, *launch) : supervise(settings)).exit_code);
  });
}

Job::Job(std::unique_ptr<Task> task)
    : task_(std::move(task)), exceptions_before_(std::uncaught_exceptions()) {
  try {
    world_ = task_->start();
  } catch (...) {
    task_->end(std::current_exception());
    throw;
  }
  if (world_ == nullptr) finish();
}

Job::Job(Job&& other) noexcept
    : task_(std::move(other.task_)),
      world_(other.world_),
      exceptions_before_(other.exceptions_before_) {}

Job::~Job() noexcept(false) {  // NOLINT(bugprone-exception-escape): see the declaration.
  if (!task_ || std::uncaught_exceptions() == exceptions_before_) {
    finish();
    return;
  }
  task_->end(std::make_exception_ptr(Error(kUnseenException)));
  job_history.is_running = false;
}

ProcessGroup& Job::world() const {
  if (!task_) fail("[Job::world] the job has ended");
  return *world_;
}

void Job::finish() {
  const std::unique_ptr<Task> task = std::move(task_);
  if (!task) return;
  const std::exception_ptr error = task->end(nullptr).error;
  job_history.is_running = false;
  if (error) std::rethrow_exception(error);
  require_no_failed_rank(task->job());
}

}  // namespace dist
}  // namespace lockstep
