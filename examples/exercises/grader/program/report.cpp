#include "grader/program/report.hpp"

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace course {
namespace {

constexpr std::size_t kColumns = 100;
constexpr std::size_t kIndent = 17;

/// Returns the first lines of `text`, so that a flood of output does not bury the verdicts.
std::string first_lines(const std::string& text, int most) {
  std::istringstream lines(text);
  std::string kept;
  int count = 0;
  for (std::string line; std::getline(lines, line);) {
    if (++count <= most) kept += line.substr(0, 500) + '\n';
  }
  return count > most ? kept + fmt::format("... and {} more\n", counted(count - most, "line"))
                      : kept;
}

/// Returns `label` and `text` side by side, with long lines broken between words.
std::string field(const char* label, const std::string& text) {
  std::istringstream lines(text);
  std::string result, margin = fmt::format("       {:<{}}", label, kIndent - 7);
  for (std::string line; std::getline(lines, line);) {
    do {
      constexpr std::size_t kRoom = kColumns - kIndent;
      const std::size_t end = line.size() <= kRoom
                                  ? line.size()
                                  : line.find(' ', std::min(line.rfind(' ', kRoom), kRoom));
      result += margin + line.substr(0, end) + '\n';
      line = end < line.size() ? line.substr(end + 1) : "";
      margin = std::string(kIndent, ' ');
    } while (!line.empty());
  }
  return result;
}

std::string details(const CheckResult& result) {
  const Verdict& verdict = result.verdict;
  if (verdict.status == Verdict::Status::Unfinished)
    return field("Not run:", "an earlier check did not end");
  return field("Case:", verdict.tried) + field("Expected:", verdict.expected) +
         field("Happened:", verdict.happened) + field("Hint:", verdict.hint) +
         field("Printed:", first_lines(result.output, 40));
}

/// Returns a path from the working folder if the file is below that, since it is shorter.
std::string shown(const std::filesystem::path& file) {
  const std::string relative = proximate(file);
  return relative.starts_with("..") ? file.string() : relative;
}

}  // namespace

std::string as_text(const Grade& grade) {
  std::string text = fmt::format("Exercise {}: {}\n\n", grade.exercise, shown(grade.file));
  if (!grade.compiler_output.empty()) text += first_lines(grade.compiler_output, 40) + '\n';
  for (const CheckResult& result : grade.checks) {
    text += fmt::format("[{}] {}\n", result.passed() ? "pass" : "FAIL", result.name);
    const auto first_alike = std::ranges::find_if(grade.checks, [&](const CheckResult& other) {
      return other.verdict.happened == result.verdict.happened;
    });
    const bool repeats = !result.verdict.happened.empty() && &*first_alike != &result;
    text += repeats ? "       It fails in the same way as a check above.\n" : details(result);
  }
  text += fmt::format("\n{} of {} checks pass.", grade.score(), grade.checks.size());
  if (grade.score() < std::ssize(grade.checks)) text += " The task is in " + shown(grade.page);
  // An answer's output must not send commands to the terminal of whoever grades it.
  std::ranges::replace_if(
      text, [](unsigned char c) { return (c < ' ' && c != '\n' && c != '\t') || c == 0x7f; }, '?');
  return text + '\n';
}

std::string as_json(const Grade& grade) {
  nlohmann::ordered_json tests = nlohmann::ordered_json::array();
  for (const CheckResult& result : grade.checks) {
    tests.push_back({{"name", result.name},
                     {"status", result.passed() ? "passed" : "failed"},
                     {"score", result.passed() ? 1 : 0},
                     {"max_score", 1},
                     {"case", result.verdict.tried},
                     {"expected", result.verdict.expected},
                     {"happened", result.verdict.happened},
                     {"hint", result.verdict.hint},
                     {"output", details(result)}});
  }
  const nlohmann::ordered_json all{{"exercise", grade.exercise},
                                   {"file", grade.file.string()},
                                   {"score", grade.score()},
                                   {"max_score", grade.checks.size()},
                                   {"output", first_lines(grade.compiler_output, 200)},
                                   {"tests", tests}};
  // Bytes that are not valid UTF-8 become U+FFFD.
  return all.dump(2, ' ', true, nlohmann::ordered_json::error_handler_t::replace) + '\n';
}

}  // namespace course
