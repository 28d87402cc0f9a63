// The report's figures and pictures, computed from spans and curves that the tests make up.

#include <algorithm>
#include <cmath>

#include "../../../examples/common/report/markup.hpp"
#include "../../../examples/common/report/page.hpp"
#include "../../../examples/common/report/predictions.hpp"
#include "../../../examples/common/report/score_section.hpp"
#include "support/support.hpp"

using namespace test;
using namespace common::report;
using doctest::Approx;

namespace {

/// Builds the trace of two ranks, one span at a time.
struct FakeTrace {
  void add(const std::string& name, int rank, double start, double end) {
    const bool communicates = name.find("bucket") != std::string::npos;
    spans.push_back({name, rank, communicates, on_gpu, now + start, end - start});
  }
  void mark(std::string_view name, double after) {
    now += after;
    for (const int rank : {0, 1}) add(std::string(name), rank, 0, 0);
  }

  /// Adds a step with 4 s of transfers. Rank 0 overlaps 1 s of them with computation, and the
  /// slower rank 1 overlaps 3 s.
  void step(double length = 10) {
    for (const int rank : {0, 1}) {
      add("forward", rank, 0, 2);
      add("backward", rank, 2, 8);
      add("meet for gradient bucket 0", rank, 3, 4);
      add("gradient bucket 0", rank, 4, 7);
      add("gradient bucket 1", rank, 7, 8);
      add("waiting", rank, rank == 0 ? 5 : 7, 8);
      add("waiting", rank, 7.5, 8);
    }
    mark(kStepEnds, length);
  }

  std::optional<Profile> profile(int ranks = 2) {
    std::ranges::stable_sort(spans, {}, &Span::start);
    return analyse(spans, ranks);
  }
  Text page() {
    RunSummary run;
    run.profile = profile();
    return {make_page(run)};
  }

  std::vector<Span> spans;
  double now = 0;
  bool on_gpu = false;
};

}  // namespace

TEST_CASE("overlap, waiting and the slowest rank follow from the spans") {
  FakeTrace trace;
  trace.mark(kEpochBegins, 0);
  for (int i = 0; i < 6; ++i) trace.step();
  const Profile profile = trace.profile().value();
  CHECK(profile.hidden_share.value() == Approx(0.5));
  CHECK(profile.ranks.at(0).working == Approx(7));
  CHECK(profile.ranks.at(0).waiting == Approx(3));
  CHECK(profile.ranks.at(1).working == Approx(9));
  CHECK(profile.ranks.at(1).transferring == Approx(4));
  CHECK(profile.slowest.value().rank == 1);

  const Text page = trace.page();
  CHECK(page == has("Hidden by overlap<b>50%"));
  CHECK(page == has("<b>rank 1</b><small>works 29% longer than the others; slowest in 4 of 4"));
  CHECK(page == has("class='backward' x='20.00%' y='88' width='30.00%'"));
  CHECK(page == has("class='waiting' x='50.00%' y='88' width='30.00%'"));

  CHECK_FALSE(trace.profile(1).value().hidden_share.has_value());
  CHECK_FALSE(trace.profile(1).value().slowest.has_value());
}

TEST_CASE("the typical step is the median one, without warm-up or evaluation") {
  FakeTrace trace;
  trace.mark(kEpochBegins, 0);
  CHECK_FALSE(trace.profile().has_value());
  for (const double length : {90, 80, 11, 30}) trace.step(length);
  trace.add("waiting", 1, 1, 400);
  trace.mark(kEpochBegins, 500);
  for (const double length : {12, 10, 13}) trace.step(length);
  const Profile profile = trace.profile().value();
  CHECK(profile.first_step == 2);
  CHECK(profile.steps == 5);
  CHECK(profile.typical_step == 4);
  CHECK(profile.step_seconds == Approx(12));
  CHECK(profile.timeline.at(1).waiting.size() == 1);
}

TEST_CASE("the GPU's times count in place of the host's, and a graph shows no inside") {
  FakeTrace trace;
  trace.mark(kEpochBegins, 0);
  trace.mark(kStepEnds, 1);
  trace.on_gpu = true;
  trace.mark(kEpochBegins, 0);
  trace.step();
  CHECK(trace.profile().value().step_seconds == Approx(10));
  CHECK(trace.page() == has("Hidden by overlap<b>50%"));

  for (const int rank : {0, 1}) trace.add("graph replay", rank, 0, 3);
  trace.mark(kStepEnds, 4);
  CHECK(trace.page() == has("Hidden by overlap<b>–</b><small>needs <code>--no-graph"));
  CHECK(trace.page() == has("graph replay: 3 s"));
  CHECK_FALSE(trace.profile().value().slowest.has_value());
}

TEST_CASE("curves put their values on round axes") {
  const Text chart{draw_chart("t", {{"c", "test", {{1, 0.9}, {2, NAN}, {3, 0.6}, {4, 0.1}}}})};
  CHECK(chart == has("points='25.00,10.00 75.00,40.00 100.00,90.00 '"));
  CHECK(Text{draw_chart("t", {{"c", "test", {{1, 0}}}})} == has("points='100.00,100.00 '"));
  const Curve falling{"c", "test", {{1, 10}, {2, 0.1}, {4, 0.001}}};
  CHECK(Text{draw_chart("t", {falling}, Scale::LogIfWide)} ==
        has("points='25.00,0.00 50.00,50.00 100.00,100.00 '"));
  CHECK(Axis::around(83, 97).ticks() == Numbers{80, 85, 90, 95, 100});
  CHECK(subsampled(Numbers{1, 2, 3, 4, 5}, 3) == Numbers{1, 3, 5});
  CHECK(duration(0.01234) == "12.3 ms");
  CHECK(duration(0.0009999) == "1000 µs");
  CHECK(size_in_bytes(1.5 * 1024 * 1024) == "1.5 MiB");
}

TEST_CASE("the confusion matrix has the true classes in its rows") {
  common::ScoreDetails details;
  details.classes = {{4, 3, 3}, {2, 3, 2}};
  details.confusion = {{0, 0, 3}, {0, 1, 1}, {1, 1, 2}};
  const auto lines = Text{draw_confusion({"cat", "dog"}, details, {0, 1})}.lines();
  const auto cells_of = [&](const std::string& name) {
    const auto label = std::ranges::find_if(lines, [&](const std::string& line) {
      return line.starts_with("<text class='end'") && line.ends_with(name + "</text>");
    });
    REQUIRE(label != lines.end());
    return Text{label[1]};
  };
  CHECK(cells_of("cat") == has(">3</text><rect class='wrong'"));
  CHECK(cells_of("cat") == has(">1</text>"));
  CHECK(cells_of("dog") == has("fill-opacity='0.00'/><rect class='right'"));
  CHECK(cells_of("dog") == has(">2</text>"));
}

TEST_CASE("of many classes, the page shows those with the lowest recall") {
  common::Scoring scoring{{{"test_accuracy", "accuracy", true}}, ""};
  common::Evaluation test{0, {0.999}, 1000, {}};
  test.details.baselines = {0.001};
  for (std::size_t i = 0; i < 1000; ++i) {
    scoring.classes.push_back("c" + std::to_string(i));
    test.details.classes.push_back({1, i == 700 ? 0 : i == 800 ? 2 : 1, i == 700 ? 0 : 1});
    test.details.confusion.push_back({i, i == 700 ? 800 : i, 1});
  }
  const Text html{score_section(scoring, test)};
  CHECK(html == has("c700&#39;</td><td>1</td><td>0.00%</td><td>n/a</td>"));
  CHECK(html == has("the lowest recall of 1000 classes"));
  CHECK(html == has("(others)"));
  CHECK(html.text.size() < 150'000);
}

TEST_CASE("predictions are drawn above their true values, on equal axes") {
  const Text picture{draw_predictions({{0, 0}, {2, 8}, {10, 10}, {5, NAN}})};
  CHECK(picture == has("cx='20.0%' cy='20.0%'"));
  CHECK(picture == has("cx='100.0%' cy='0.0%' r='2.5'/></g>"));
}

TEST_CASE("any bytes stay text") {
  CHECK(escaped("<a b=\"c\" d='&'>") == "&lt;a b=&quot;c&quot; d=&#39;&amp;&#39;&gt;");
  CHECK(escaped("é 木 🌱") == "é 木 🌱");
  CHECK(escaped(std::string("a\0\n\x1b\x7f\xc2\x85", 7)) == "a?????");
  CHECK(escaped("\xe2<") == "?&lt;");
  CHECK(escaped("\xc0\xbc") == "??");            // This is an overlong encoding of '<'.
  CHECK(escaped("\xed\xa0\x80") == "???");       // A surrogate is not valid UTF-8.
  CHECK(escaped("\xf4\x90\x80\x80") == "????");  // Nor is a code above U+10FFFF.
  for (const char* bad : {"\xff", "\x80", "\xf0", "\xef\xbf\xbf", "\xe2\x80\xa8"})
    CHECK(escaped(bad) == "?");
}
