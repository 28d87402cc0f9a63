#pragma once

// A check, the way in which it fails, and the `main` of an exercise's program.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace course {

/// One property of an answer, which is worth one point.
struct Check {
  std::string name;
  std::function<void()> run;  ///< Throws a Failure if the answer lacks the property.
  /// The likely mistake if the answer throws or crashes in this check.
  std::string if_it_breaks = {};
};
using Checks = std::vector<Check>;

/// Thrown to fail a check. `what()` says what happened.
struct Failure : std::runtime_error {
  Failure(std::string expected, const std::string& happened, std::string hint)
      : std::runtime_error(happened), expected(std::move(expected)), hint(std::move(hint)) {}

  std::string expected;
  std::string hint;  ///< The likely mistake.
};

/// How a check has ended. An exercise's program hands it to the grader in a file.
struct Verdict {
  enum class Status : std::uint8_t { Unfinished, Passed, Failed };

  void write(const std::filesystem::path& file) const;
  /// Returns an unfinished verdict if the file is missing.
  static Verdict read(const std::filesystem::path& file);

  Status status = Status::Unfinished;
  std::string tried = {};  ///< The case that ran last, such as "3 ranks, 10 elements".
  std::string expected = {};
  std::string happened = {};
  std::string hint = {};
};

/// Names the case that the running check tries next, so that a failure can say which it was.
void begin_case(const std::string& description);

/// Returns a text such as "1 rank" or "2 ranks".
std::string counted(std::int64_t count, const std::string& noun);

/// The `main` of an exercise. The grader starts the program once for each check, with the check's
/// name and a file for the verdict. Without arguments it runs all checks, which suits a debugger.
int run_checks(const Checks& checks, int argc, char** argv);

}  // namespace course
