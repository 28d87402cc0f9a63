#include "grader/program/grading.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <optional>
#include <sstream>
#include <system_error>

#include <fmt/format.h>
#include <grader_toolchain.hpp>
#include <unistd.h>

#include "grader/checks.hpp"
#include "grader/program/process.hpp"

namespace course {
namespace {

namespace fs = std::filesystem;

constexpr int kToolSeconds = 120;
constexpr Verdict::Status kFailed = Verdict::Status::Failed;

/// A new folder for the files of one run, so that several graders can work at the same time. It
/// lies in the build folder, because some systems run no programs from /tmp.
class Scratch {
 public:
  Scratch() {
    std::string name = programs_folder() / "grading-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make " + name);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string operator/(const char* name) const { return path_ / name; }

 private:
  fs::path path_;
};

/// Runs the compiler or another tool. Throws if it is not there.
Ending run_tool(const std::vector<std::string>& command, const Scratch& scratch) {
  Ending ending = run_limited(command, kToolSeconds, scratch / "output");
  if (ending.cause == Ending::Cause::Exit && ending.code == 127)
    throw std::runtime_error("cannot run " + ending.output);
  return ending;
}

constexpr const char* kWriteItYourself =
    "The library's own version is what you are to write. Use tensors, autograd, the optimizers and "
    "`world`, but nothing from dist:: or data::.";

/// Returns the first function of the library's `dist` or `data` that the object file calls.
std::optional<std::string> forbidden_call(const Scratch& scratch) {
  const Ending symbols =
      run_tool({toolchain::kNm, "--undefined-only", "--demangle", scratch / "answer.o"}, scratch);
  if (!symbols.succeeded()) throw std::runtime_error("nm has failed: " + symbols.output);
  std::istringstream lines(symbols.output);
  for (std::string kind, name; lines >> kind >> std::ws && std::getline(lines, name);) {
    if (name.starts_with("lockstep::dist::") || name.starts_with("lockstep::data::"))
      return name.substr(0, name.find('('));
  }
  return std::nullopt;
}

std::string compile_hint(const fs::path& file) {
  std::string hint =
      "Fix the compiler's first error, since later ones often follow from it. Keep the names and "
      "signatures that the file came with.";
  std::ostringstream source;
  source << std::ifstream(file).rdbuf();
  if (source.str().find("dist::") == std::string::npos) return hint;
  return hint + " Write ProcessGroup and Work without dist::, since they are the grader's. " +
         kWriteItYourself;
}

/// Builds the answer's program. Returns why that has failed, or nothing.
std::optional<Verdict> build(Grade& grade, const Scratch& scratch, bool for_debugger) {
  const Ending compiled =
      run_tool({toolchain::kCompiler, "-std=c++20", for_debugger ? "-g" : "-g0", "-Wall",
                "-Werror=return-type", "-Wno-sign-compare", "-D_GLIBCXX_ASSERTIONS", "-iquote",
                toolchain::kExercises, "-isystem", toolchain::kIncludes, "-x", "c++", "-c",
                fs::absolute(grade.file), "-o", scratch / "answer.o"},
               scratch);
  grade.compiler_output = compiled.output;
  if (!compiled.succeeded()) {
    return Verdict{kFailed, "", "the file compiles", "the compiler has refused it",
                   compile_hint(grade.file)};
  }
  if (const std::optional<std::string> name = forbidden_call(scratch)) {
    return Verdict{kFailed, "", "an answer of your own", "the file calls " + *name,
                   kWriteItYourself};
  }
  const Ending linked =
      run_tool({toolchain::kCompiler, scratch / "answer.o", toolchain::kChecksLibrary,
                toolchain::kLibrary, "-Xlinker", "-rpath", "-Xlinker", toolchain::kLibraryFolders,
                "-Wl,--allow-shlib-undefined", "-pthread", "-o", scratch / "answer"},
               scratch);
  grade.compiler_output += linked.output;
  if (linked.succeeded()) return std::nullopt;
  return Verdict{kFailed, "", "the file links", "the linker has refused it",
                 "A function is declared but not defined. Keep the file's main() as it came."};
}

/// Explains why the answer's program has ended without a verdict.
Verdict explain(const Ending& ending, const Check& check, int cpu_seconds) {
  const auto failure = [](const std::string& happened, const std::string& hint) {
    return Verdict{kFailed, "", "your code runs to its end", happened, hint};
  };
  switch (ending.cause) {
    case Ending::Cause::CpuLimit:
      return failure(
          fmt::format("it was stopped after {} s of CPU time", cpu_seconds),
          "This looks like an endless loop. Check each loop's condition and its step. An "
          "unsigned counter never goes below 0.");
    case Ending::Cause::WaitLimit:
      return failure(fmt::format("it was still waiting after {} s", kWaitFactor * cpu_seconds),
                     "A rank waits for something that never happens. Ranks may wait for each other "
                     "only through `world`.");
    case Ending::Cause::MemoryLimit:
      return failure(
          fmt::format("it was stopped when it held {} MB of memory", kMostMegabytes),
          "This looks like an endless loop that adds to a list, or a size that is wrong.");
    case Ending::Cause::OutputLimit:
      return failure("it was stopped after a megabyte of output",
                     "This looks like an endless loop that prints.");
    case Ending::Cause::Signal:
      return failure(fmt::format("it crashed: {}", strsignal(ending.code)),
                     check.if_it_breaks + (check.if_it_breaks.empty() ? "" : " ") +
                         "A crash usually comes from an index outside a vector, a division of "
                         "integers by 0, or a reference to something that is gone. A debugger "
                         "shows the line.");
    case Ending::Cause::Exit: break;
  }
  return failure(
      fmt::format("the program exited with the code {} before the check was done", ending.code),
      "Return instead of calling exit(), and keep the file's main() as it came.");
}

}  // namespace

Exercise Exercise::find(const std::string& number) {
  const std::vector<Exercise> all{{1, "average", checks::averaging(nullptr, nullptr)},
                                  {2, "uneven", checks::uneven_batches(nullptr)},
                                  {3, "sampler", checks::sampler(nullptr)},
                                  {4, "ring", checks::ring(nullptr)},
                                  {5, "hooks", checks::hooks(nullptr)},
                                  {6, "buckets", checks::buckets(nullptr)},
                                  {7, "accumulation", checks::accumulation(nullptr)},
                                  {8, "sharded_optimizer", checks::sharded_optimizer(nullptr)},
                                  {9, "full_sharding", checks::full_sharding(nullptr)},
                                  {10, "tensor_parallel", checks::tensor_parallel(nullptr)},
                                  {11, "pipeline", checks::pipeline(nullptr)},
                                  {12, "checkpoint", checks::checkpoint(nullptr, nullptr)}};
  for (const Exercise& exercise : all) {
    if (std::to_string(exercise.number) == number) return exercise;
  }
  throw std::runtime_error(
      fmt::format("there is no exercise '{}'; the numbers run from 1 to {}", number, all.size()));
}

fs::path Exercise::file() const {
  return fs::path(toolchain::kExercises) / fmt::format("{}_{}.cpp", number, name);
}

fs::path Exercise::solution() const {
  return file().parent_path() / "solutions" / file().filename();
}

fs::path Exercise::page() const {
  std::string page = fmt::format("{}-{}.md", number, name);
  std::ranges::replace(page, '_', '-');
  return fs::path(toolchain::kPages) / page;
}

int Grade::score() const {
  return static_cast<int>(std::ranges::count_if(checks, &CheckResult::passed));
}

fs::path programs_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

Grade grade(const Exercise& exercise, const fs::path& file, const GradingOptions& options) {
  Grade grade{exercise.number, file, exercise.page()};
  for (const Check& check : exercise.checks) grade.checks.push_back({check.name, {}});
  const Scratch scratch;
  if (const std::optional<Verdict> refusal = build(grade, scratch, !options.keep_program.empty())) {
    for (CheckResult& result : grade.checks) result.verdict = *refusal;
    return grade;
  }

  for (std::size_t i = 0; i < grade.checks.size(); ++i) {
    CheckResult& result = grade.checks[i];
    fs::remove(scratch / "verdict");
    const Ending ending = run_limited({scratch / "answer", result.name, scratch / "verdict"},
                                      options.cpu_seconds, scratch / "output");
    result.output = ending.output;
    result.verdict = Verdict::read(scratch / "verdict");
    if (result.verdict.status == kFailed || (result.passed() && ending.succeeded())) continue;
    const std::string tried = result.verdict.tried;
    result.verdict = explain(ending, exercise.checks[i], options.cpu_seconds);
    result.verdict.tried = tried;
    // The other checks would probably take as long, and would have nothing new to say.
    if (ending.cause == Ending::Cause::CpuLimit || ending.cause == Ending::Cause::WaitLimit) break;
  }
  if (!options.keep_program.empty()) fs::rename(scratch / "answer", options.keep_program);
  return grade;
}

}  // namespace course
