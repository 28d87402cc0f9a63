#include "grader/check.hpp"

#include <cstdio>
#include <fstream>

#include <fmt/format.h>

#include "exercise.hpp"

namespace course {
namespace {

std::string current_case;
std::filesystem::path verdict_file;

bool mentions(const std::string& text, const char* words) {
  return text.find(words) != std::string::npos;
}

/// Returns the usual cause of one of the library's errors, or nothing if it has none.
std::string usual_cause(const std::string& error, bool is_collective) {
  if (mentions(error, "wait for each other") || mentions(error, "the timeout of")) {
    return "This is a deadlock: each rank waits for one that is waiting too. A send may block "
           "until its peer receives, so start it with send_async, and do not wait() for it before "
           "your next receive.";
  }
  if (mentions(error, "not like the one that was sent")) {
    return "recv needs a tensor with the shape and dtype of the one that was sent.";
  }
  if (is_collective) {
    return "Every rank must call the same collectives in the same order, and every send needs a "
           "receive. Look for a call inside an if or a loop that differs between the ranks.";
  }
  if (mentions(error, "undefined")) {
    return "The undefined tensor may be a grad() that backward has not reached, which you can test "
           "with defined().";
  }
  return "";
}

Verdict verdict_on(const Check& check) {
  Verdict verdict{.status = Verdict::Status::Failed, .expected = "your code runs to its end"};
  try {
    check.run();
    return {.status = Verdict::Status::Passed};
  } catch (const Failure& failure) {
    verdict.expected = failure.expected;
    verdict.happened = failure.what();
    verdict.hint = failure.hint;
  } catch (const std::exception& error) {
    const bool is_collective = dynamic_cast<const dist::CollectiveError*>(&error) != nullptr;
    const std::string cause = usual_cause(error.what(), is_collective);
    verdict.happened = std::string("it threw an exception: ") + error.what();
    verdict.hint = check.if_it_breaks + (check.if_it_breaks.empty() || cause.empty() ? "" : " ");
    verdict.hint += cause;
    if (mentions(error.what(), "there is no rank")) {
      // This cause is certain, so the check's own guess would only mislead.
      verdict.hint =
          "The ranks run from 0 to N - 1. In a ring, the rank before r is (r + N - 1) % N, since "
          "-1 % N is -1 in C++. In a pipeline, the first and the last stage have only one "
          "neighbour.";
    }
  } catch (...) {
    verdict.happened = "it threw something that is not a std::exception";
  }
  if (verdict.hint.empty()) {
    verdict.hint =
        "A call got arguments that it cannot take. An error of the library names that call in "
        "brackets. Print the shapes of its tensors.";
  }
  verdict.tried = current_case;
  return verdict;
}

}  // namespace

// The file holds the status as a digit, and then each text with a zero byte after it.
void Verdict::write(const std::filesystem::path& file) const {
  std::ofstream out(file);
  out << static_cast<int>(status);
  for (const std::string& text : {tried, expected, happened, hint}) out << text.c_str() << '\0';
}

Verdict Verdict::read(const std::filesystem::path& file) {
  Verdict verdict;
  std::ifstream in(file);
  const int digit = in.get();
  if (digit == '1' || digit == '2') verdict.status = static_cast<Status>(digit - '0');
  for (std::string* text : {&verdict.tried, &verdict.expected, &verdict.happened, &verdict.hint})
    std::getline(in, *text, '\0');
  return verdict;
}

void begin_case(const std::string& description) {
  current_case = description;
  // Write it at once, because a crash leaves no chance to do so.
  if (!verdict_file.empty()) Verdict{.tried = description}.write(verdict_file);
}

std::string counted(std::int64_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

void todo(CallSite site) {
  throw Failure("your code in place of each todo()",
                fmt::format("the program reached the todo() at line {}", site.line()),
                "This gap is still open. Replace the todo() with your code.");
}

int run_checks(const Checks& checks, int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // What was printed before a crash must not be lost.
  set_num_threads(1);
  if (argc == 3) verdict_file = argv[2];
  int failed = 0;
  for (const Check& check : checks) {
    if (argc == 3 && check.name != argv[1]) continue;
    const Verdict verdict = verdict_on(check);
    failed += verdict.status == Verdict::Status::Failed ? 1 : 0;
    if (argc == 3) {
      verdict.write(verdict_file);
    } else {
      fmt::print("{}: {}\n", check.name, verdict.happened.empty() ? "passed" : verdict.happened);
    }
  }
  return failed == 0 ? 0 : 1;
}

}  // namespace course
