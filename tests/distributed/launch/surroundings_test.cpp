// Closed descriptors, failed writes, exhausted memory and Ctrl-C, for any program and the trainer.

#include <csignal>
#include <set>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lockstep/core/os/file.hpp>

#include "distributed/launch/launchers.hpp"
#include "examples/mlp/tables.hpp"

using namespace test;
using enum Launcher;
namespace fs = std::filesystem;

namespace {

/// Returns the start of a command line that runs a program with a shell's `redirections`.
Strings with(const std::string& redirections) {
  return {"sh", "-c", "exec \"$@\" " + redirections, "-"};
}

/// Calls `body` with each way to start a job: alone, under the supervisor and under a launcher.
void for_each_start(const std::function<void(const Strings& start, int ranks)>& body) {
  for (const auto& [launcher, ranks] : {std::pair{Supervisor, 1}, {Supervisor, 2}, {LikeSrun, 2}}) {
    INFO(name_of(launcher), " with ", std::to_string(ranks));
    body(launch(launcher, ranks), ranks);
  }
}

/// A named pipe that nobody reads. Its read end stays open until `close_reader`.
class Pipe {
 public:
  Pipe() {
    REQUIRE(mkfifo(path().c_str(), 0600) == 0);
    open_reader();
  }
  std::string path() const { return folder_ / "pipe"; }
  void open_reader() { end_.emplace(open(path().c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC)); }
  void close_reader() { end_.reset(); }

  /// Waits for a writer to write `lines` lines.
  void skip_lines(int lines) const {
    REQUIRE(eventually([&] {
      for (char letter = 0; lines > 0 && read(end_->number(), &letter, 1) == 1;)
        lines -= letter == '\n' ? 1 : 0;
      return lines == 0;
    }));
  }
  /// Sends Ctrl-C to a process group, and makes sure that the group's next write finds no reader.
  void interrupt(int group) {
    while (write(end_->number(), "x", 1) == 1) continue;
    kill(-group, SIGINT);
    close_reader();
  }

 private:
  TempFolder folder_;
  std::optional<lockstep::detail::os::Descriptor> end_;
};

/// A small table to train on, in a folder for the outputs.
struct Training : Trainer {
  Strings command(const Strings& flags) const {
    return Strings{program_path("lockstep-mlp"), "--device=cpu", "--threads=1", "--data", data} +
           Strings{"--hidden=64", "--batch-size=16", "--epochs=2"} + flags;
  }

  std::string data = write("plants.csv", csv(plants()));
};

const std::string kEndless = "--epochs=100000000";

/// Limits the size of the files that a running job's processes write.
void limit_files(const Subprocess& job, rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  REQUIRE(prlimit(job.pid(), RLIMIT_FSIZE, &limit, nullptr) == 0);
  for (const int rank : children_of(job.pid()))
    REQUIRE(prlimit(rank, RLIMIT_FSIZE, &limit, nullptr) == 0);
}

/// Returns the number of ranks that have a span of that name in the trace, which must be valid
/// JSON.
int ranks_with_span(const std::string& trace, const std::string& name) {
  std::set<int> ranks;
  for (const auto& event : nlohmann::json::parse(read_file(trace))) {
    if (event.at("name") == name) ranks.insert(event.at("pid").get<int>());
  }
  return static_cast<int>(ranks.size());
}

/// Returns the number of lines in a metrics file, which must all be whole.
int epochs_in(const std::string& metrics) {
  const Text text{read_file(metrics)};
  CHECK(text.text.ends_with("}\n"));
  for (const std::string& line : text.lines()) CHECK_MESSAGE(nlohmann::json::accept(line), line);
  return static_cast<int>(text.lines().size());
}

}  // namespace

TEST_CASE("no descriptor takes the number of a closed stdin, stdout or stderr") {
  const Training training;
  for_each_start([&](const Strings& start, int /*ranks*/) {
    CHECK(run(with("<&- >&- 2>&-") + start + scenario("closed")).code == 0);
    for (const char* closed : {">&-", "<&- >&- 2>&-"}) {
      CHECK(run(with(closed) + start + training.command({"--metrics", training / "m"})).code == 0);
      CHECK(epochs_in(training / "m") == 2);
    }
  });
}

TEST_CASE("dist::run leaves the program's signals as they were") {
  const TempFolder folder;
  for_each_start([&](const Strings& start, int /*ranks*/) {
    CHECK(run(start + scenario("guest"), {"LOCKSTEP_TRACE=" + folder / "trace"}).code == 0);
  });
}

TEST_CASE("output to stdout that was lost is an error") {
  const Training training;
  const std::string cause = "cannot write to stdout: No space left on device";
  for_each_start([&](const Strings& start, int /*ranks*/) {
    check_refused(run(with(">/dev/full") + start + scenario("print")), cause);
    check_refused(run(with(">/dev/full") + start + training.command({kEndless})), cause);
  });
  check_refused(run(with(">/dev/full") + training.command({"--help"})), cause);
}

TEST_CASE("when its stdout's pipe closes, the trainer saves the epoch and then fails") {
  for_each_start([](const Strings& start, int /*ranks*/) {
    const Training training;
    Pipe out;
    const Strings flags{kEndless, "--checkpoint", training / "saved", "--metrics", training / "m"};
    Subprocess job(start + training.command(flags), {}, out.path());
    out.skip_lines(10);
    out.close_reader();
    check_refused(job.wait(), "cannot write to stdout: Broken pipe");
    const std::string steps = std::to_string(3 * epochs_in(training / "m"));
    CHECK(run(training.command(flags + Strings{"--max-steps=1"})).out ==
          has("resume after step " + steps + ","));
  });
}

TEST_CASE("a file past the size limit is an error, and the old one is kept") {
  for (const std::string ranks : {"--ranks=1", "--ranks=2"}) {
    for (const std::string flag : {"--save", "--report", "--checkpoint"}) {
      INFO(ranks, " ", flag);
      const Training training;
      const std::string path = training / "out";
      if (flag != "--checkpoint")
        REQUIRE(run(training.command({"--ranks=1", "--max-steps=0", flag, path})).code == 0);
      const std::optional<std::string> old = try_read_file(path);
      // The job waits for this pipe's reader, after it has made its shared memory.
      Pipe metrics;
      metrics.close_reader();
      Subprocess job(training.command({ranks, flag, path, "--metrics", metrics.path()}));
      REQUIRE(eventually([&] { return job.output_so_far() == has("samples a step"); }));
      limit_files(job, 1500);
      metrics.open_reader();
      check_refused(job.wait(), "File too large");
      if (flag != "--checkpoint") CHECK(read_file(path) == old.value());
      for (const auto& entry : fs::recursive_directory_iterator(training.path()))
        CHECK(entry.path().extension() != ".tmp");
    }
  }
  check_refused(run(Strings{"prlimit", "--fsize=1000"} + scenario("describe")), "`ulimit -f`");
}

TEST_CASE("a metrics file that reaches the size limit keeps only whole lines") {
  for (const std::string ranks : {"--ranks=1", "--ranks=2"}) {
    const Training training;
    const std::string metrics = training.write("m", "");
    Subprocess job(training.command({ranks, kEndless, "--metrics", metrics}), {}, "/dev/null");
    REQUIRE(eventually([&] { return fs::file_size(metrics) > 0; }));
    limit_files(job, fs::file_size(metrics) + 3000);
    check_refused(job.wait(), "cannot write --metrics '" + metrics + "': File too large");
    CHECK(epochs_in(metrics) > 1);
  }
}

TEST_CASE("predictions that cannot be written are an error, and the old ones are kept") {
  const Training training;
  REQUIRE(run(training.command({"--ranks=1", "--save", training.model})).code == 0);
  const Strings predict{program_path("lockstep-mlp"), "--load", training.model, "--predict"};
  check_refused(run(with(">&-") + predict + Strings{training.data}), "cannot write to stdout");

  // Long names of classes make the predictions larger than the job's shared memory.
  Rows rows = plants();
  for (Strings& row : rows) row[3].resize(60'000, 'x');
  const std::string data = training.write("long.csv", csv(rows));
  REQUIRE(run(training.command({"--ranks=1", "--data", data, "--save", training.model})).code == 0);
  const std::string output = training.write("out", "line,old\n");
  check_refused(
      run(Strings{"prlimit", "--fsize=3000000"} + predict + Strings{data, "--output", output}),
      "out': File too large");
  CHECK(read_file(output) == "line,old\n");
}

TEST_CASE("a read-only folder is refused before training") {
  const Training training;
  const std::string file = training / "locked/file";
  fs::create_directory(training / "locked");
  fs::permissions(training / "locked", fs::perms::owner_read | fs::perms::owner_exec);
  // Root may write anywhere, unless it gives up that capability.
  const Strings user =
      geteuid() == 0 ? Strings{"setpriv", "--bounding-set=-dac_override"} : Strings{};
  const auto check = [&](const Strings& flags, const Strings& variables, const std::string& cause) {
    const Outcome outcome = run(user + training.command(flags + Strings{"--ranks=2"}), variables);
    check_refused(outcome, cause);
    CHECK(outcome.out == "");
  };
  for (const char* flag : {"--save", "--metrics", "--report"})
    check({flag, file}, {}, "its folder is not writable");
  check({"--checkpoint", training / "locked"}, {}, "Permission denied");
  check({}, {"LOCKSTEP_TRACE=" + file}, "Permission denied");
}

TEST_CASE("a trace that cannot be written at the end fails the program") {
  const TempFolder folder;
  const auto check = [&](const Strings& command) {
    const Outcome outcome = run(command, {"LOCKSTEP_TRACE=" + folder / "trace"});
    check_refused(outcome, "trace': File too large");
    CHECK(outcome.code == 1);
  };
  for_each_start(
      [&](const Strings& start, int /*ranks*/) { check(start + scenario("long-trace")); });
  check(scenario("long-trace-outside"));
}

// AddressSanitizer ends a program that runs out of memory, and cannot limit its address space.
#ifndef __SANITIZE_ADDRESS__
TEST_CASE("exhausted memory is one line") {
  for_each_start([](const Strings& start, int /*ranks*/) {
    for (const char* name : {"huge-tensor", "huge-text"})
      check_refused(run(start + scenario(name)), "out of memory");
  });
  const Outcome hoarded = run(scenario("hoard"));
  check_refused(hoarded, "out of memory");
  CHECK(hoarded.code == 1);
}
#endif

TEST_CASE("Ctrl-C leaves every rank's trace in a program that does not stop in good order") {
  for_each_start([](const Strings& start, int ranks) {
    const TempFolder folder;
    Subprocess job(Strings{"setsid"} + start + scenario("compute"),
                   {"LOCKSTEP_TRACE=" + folder / "trace"});
    REQUIRE(eventually([&] { return std::ssize(job.output_so_far().lines()) == ranks; }));
    kill(-job.pid(), SIGINT);
    CHECK(job.wait().code == 128 + SIGINT);
    CHECK(ranks_with_span(folder / "trace", "mine") == ranks);
  });
}

TEST_CASE("a program that stops in good order may print after Ctrl-C has ended its reader") {
  for_each_start([](const Strings& start, int ranks) {
    Pipe out;
    Subprocess job(Strings{"setsid"} + with("2>&1") + start + scenario("stop"), {}, out.path());
    out.skip_lines(ranks);
    out.interrupt(job.pid());
    CHECK(job.wait().code == 128 + SIGINT);
  });
}

TEST_CASE(
    "Ctrl-C leaves the trainer's trace and report, even if it ends the reader of its output") {
  for_each_start([](const Strings& start, int ranks) {
    const Training training;
    Pipe out;
    const Strings flags{kEndless, "--report", training / "page", "--metrics", training / "m"};
    Subprocess job(Strings{"setsid"} + with("2>&1") + start + training.command(flags),
                   {"LOCKSTEP_TRACE=" + training / "trace"}, out.path());
    out.skip_lines(10);
    out.interrupt(job.pid());
    CHECK(job.wait().code == 128 + SIGINT);
    CHECK(ranks_with_span(training / "trace", "backward") == ranks);
    CHECK(Text{read_file(training / "page")} == has("A signal stopped this run"));
    CHECK(epochs_in(training / "m") > 0);
  });
}
