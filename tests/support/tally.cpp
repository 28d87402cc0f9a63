#include "support/tally.hpp"

#include <cstdio>
#include <cstdlib>
#include <set>

#include <unistd.h>

#include "support/support.hpp"

namespace test {
namespace {

std::set<std::string> reasons_to_skip;

void print_line(const std::string& line) {
  if (!tally().prints) return;
  std::puts(line.c_str());
  std::fflush(stdout);
}

class TallyListener final : public doctest::IReporter {
 public:
  explicit TallyListener(const doctest::ContextOptions& /*options*/) {}

  void test_case_start(const doctest::TestCaseData& test) override {
    name_ = test.m_name;
    reasons_to_skip.clear();
    if (verbose_) print_line("running: " + name_);
    if (const char* limit = std::getenv("LOCKSTEP_TEST_SECONDS")) alarm(std::atoi(limit));
  }

  void test_case_end(const doctest::CurrentTestCaseStats& stats) override {
    // After a crash this runs in a signal handler, which must not wait for other ranks.
    const bool crashed = (stats.failure_flags & doctest::TestCaseFailureReason::Crash) != 0;
    if (crashed || tally().on_any_rank(!stats.testCaseSuccess)) {
      ++tally().failed;
      print_line("FAILED: " + name_);
      if (!crashed && std::getenv("LOCKSTEP_TEST_STOP_AT_FAILURE") != nullptr) {
        std::fflush(stdout);
        tally().on_any_rank(true);  // Acts as a barrier, so that every rank has printed.
        std::_Exit(1);
      }
    } else if (!reasons_to_skip.empty()) {
      ++tally().skipped;
      std::string reasons;
      for (const std::string& reason : reasons_to_skip) reasons += " [" + reason + "]";
      print_line("SKIPPED: " + name_ + reasons);
    } else {
      ++tally().passed;
      if (verbose_) print_line("passed: " + name_);
    }
  }

  void test_run_end(const doctest::TestRunStats& stats) override {
    Tally& counts = tally();
    counts.filter_matched = stats.numTestCasesPassingFilters > 0;
    if (!counts.filter_matched) print_line("FAILED: no test case matches the filter");
    print_line("cases: " + std::to_string(counts.passed) + " passed, " +
               std::to_string(counts.failed) + " failed, " + std::to_string(counts.skipped) +
               " skipped");
  }

  void report_query(const doctest::QueryData& query) override {
    if (query.run_stats != nullptr)
      tally().counted = static_cast<int>(query.run_stats->numTestCasesPassingFilters);
  }

  void test_run_start() override {}
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}

 private:
  bool verbose_ = std::getenv("LOCKSTEP_TEST_VERBOSE") != nullptr;
  std::string name_;
};

REGISTER_LISTENER("tally", 1, TallyListener);

}  // namespace

Tally& tally() {
  static Tally counts;
  return counts;
}

void skip(const std::string& reason) { reasons_to_skip.insert(reason); }

}  // namespace test
