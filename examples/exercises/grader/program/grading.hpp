#pragma once

// Compiles an answer, and runs each of its exercise's checks in a process of its own.

#include <filesystem>
#include <string>
#include <vector>

#include "grader/check.hpp"

namespace course {

struct Exercise {
  /// Returns the exercise with this number. Throws if there is none.
  static Exercise find(const std::string& number);

  std::filesystem::path file() const;
  std::filesystem::path solution() const;
  std::filesystem::path page() const;

  int number;
  std::string name;  ///< The part of the file's name after the number.
  Checks checks;     ///< They hold no answer, so they must not be run.
};

struct CheckResult {
  bool passed() const { return verdict.status == Verdict::Status::Passed; }

  std::string name;
  Verdict verdict;          ///< It is unfinished if the check was not run.
  std::string output = {};  ///< What the answer printed.
};

struct Grade {
  int score() const;

  int exercise;
  std::filesystem::path file, page;
  std::string compiler_output = {};
  std::vector<CheckResult> checks = {};
};

struct GradingOptions {
  int cpu_seconds = 5;  ///< The most CPU time for one check.
  /// If it is not empty, the answer's program is kept under this name, for a debugger.
  std::filesystem::path keep_program = {};
};

/// Returns the folder of the grader's own program.
std::filesystem::path programs_folder();

/// Grades the answer in `file`, which it only reads. Throws if the grader itself cannot work.
Grade grade(const Exercise& exercise, const std::filesystem::path& file,
            const GradingOptions& options);

}  // namespace course
