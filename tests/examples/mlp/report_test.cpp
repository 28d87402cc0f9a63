#include <algorithm>
#include <cmath>
#include <csignal>

#include <sys/resource.h>

#include "../../examples/mlp/report/markup.hpp"
#include "../../examples/mlp/report/page.hpp"
#include "../../examples/mlp/report/replace_file.hpp"
#include "tables.hpp"

using namespace test;
using namespace mlp::report;
using doctest::Approx;
namespace fs = std::filesystem;

namespace {

struct MadeUp {
  void add(const std::string& name, int rank, double start, double end) {
    const bool communicates = name.find("bucket") != std::string::npos;
    spans.push_back({name, rank, communicates, on_gpu, now + start, end - start});
  }
  void mark(std::string_view name, double after) {
    now += after;
    for (const int rank : {0, 1}) add(std::string(name), rank, 0, 0);
  }

  /// Rank 0 hides 1 s of its 4 s of transfers, and rank 1, which is slower, hides 3 s.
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
    Run run;
    run.profile = profile();
    return {make_page(run)};
  }

  std::vector<Span> spans;
  double now = 0;
  bool on_gpu = false;
};

int count(const Text& page, const std::string& part) {
  int found = 0;
  for (auto at = page.text.find(part); at != std::string::npos; at = page.text.find(part, at + 1))
    ++found;
  return found;
}

struct Reported : Trainer {
  Strings command(const Strings& flags) const {
    Strings all{program_path("lockstep-mlp"), "--device=cpu", "--threads=1", "--ranks=2"};
    all.insert(all.end(), {"--data", data, "--hidden=8", "--batch-size=16", "--report", file});
    all.insert(all.end(), flags.begin(), flags.end());
    return all;
  }
  Text page(const Strings& flags, const Strings& variables = {}) const {
    const Outcome outcome = run(command(flags), variables);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return {read_file(file)};
  }

  std::string data = write("plants.csv", csv(plants()));  // Three steps an epoch.
  std::string file = *this / "run.html";
};

}  // namespace

TEST_CASE("overlap, waiting and the slowest rank follow from the spans") {
  MadeUp made;
  made.mark(kEpochBegins, 0);
  for (int i = 0; i < 6; ++i) made.step();
  const Profile profile = made.profile().value();
  CHECK(profile.hidden_share.value() == Approx(0.5));
  CHECK(profile.ranks.at(0).working == Approx(7));
  CHECK(profile.ranks.at(0).waiting == Approx(3));
  CHECK(profile.ranks.at(1).working == Approx(9));
  CHECK(profile.ranks.at(1).transferring == Approx(4));
  CHECK(profile.slowest.value().rank == 1);

  const Text page = made.page();
  CHECK(page == has("Hidden by overlap<b>50%"));
  CHECK(page == has("<b>rank 1</b><small>works 29% longer than the others; slowest in 4 of 4"));
  CHECK(page == has("class='backward' x='20.00%' y='88' width='30.00%'"));
  CHECK(page == has("class='waiting' x='50.00%' y='88' width='30.00%'"));

  CHECK_FALSE(made.profile(1).value().hidden_share.has_value());
  CHECK_FALSE(made.profile(1).value().slowest.has_value());
}

TEST_CASE("the typical step is the median one, without warm-up or evaluation") {
  MadeUp made;
  made.mark(kEpochBegins, 0);
  CHECK_FALSE(made.profile().has_value());
  for (const double length : {90, 80, 11, 30}) made.step(length);
  made.add("waiting", 1, 1, 400);
  made.mark(kEpochBegins, 500);
  for (const double length : {12, 10, 13}) made.step(length);
  const Profile profile = made.profile().value();
  CHECK(profile.first_step == 2);
  CHECK(profile.steps == 5);
  CHECK(profile.typical_step == 4);
  CHECK(profile.step_seconds == Approx(12));
  CHECK(profile.timeline.at(1).waiting.size() == 1);
}

TEST_CASE("the GPU's times count in place of the host's, and a graph shows no inside") {
  MadeUp made;
  made.mark(kEpochBegins, 0);
  made.mark(kStepEnds, 1);
  made.on_gpu = true;
  made.mark(kEpochBegins, 0);
  made.step();
  CHECK(made.profile().value().step_seconds == Approx(10));
  CHECK(made.page() == has("Hidden by overlap<b>50%"));

  for (const int rank : {0, 1}) made.add("graph replay", rank, 0, 3);
  made.mark(kStepEnds, 4);
  CHECK(made.page() == has("Hidden by overlap<b>–</b><small>needs <code>--no-graph"));
  CHECK(made.page() == has("graph replay: 3 s"));
  CHECK_FALSE(made.profile().value().slowest.has_value());
}

TEST_CASE("curves put their values on round axes") {
  const Text chart{draw_chart("t", {{"c", "test", {{1, 0.9}, {2, NAN}, {3, 0.6}, {4, 0.1}}}})};
  CHECK(chart == has("points='25.00,10.00 75.00,40.00 100.00,90.00 '"));
  CHECK(Text{draw_chart("t", {{"c", "test", {{1, 0}}}})} == has("points='100.00,100.00 '"));
  const Curve falling{"c", "test", {{1, 10}, {2, 0.1}, {4, 0.001}}};
  CHECK(Text{draw_chart("t", {falling}, Scale::LogIfWide)} ==
        has("points='25.00,0.00 50.00,50.00 100.00,100.00 '"));
  CHECK(Axis::around(83, 97).ticks() == Numbers{80, 85, 90, 95, 100});
  CHECK(thinned(Numbers{1, 2, 3, 4, 5}, 3) == Numbers{1, 3, 5});
  CHECK(duration(0.01234) == "12.3 ms");
  CHECK(duration(0.0009999) == "1000 µs");
  CHECK(size_in_bytes(1.5 * 1024 * 1024) == "1.5 MiB");
}

TEST_CASE("any bytes stay text") {
  CHECK(escaped("<a b=\"c\" d='&'>") == "&lt;a b=&quot;c&quot; d=&#39;&amp;&#39;&gt;");
  CHECK(escaped("é 木 🌱") == "é 木 🌱");
  CHECK(escaped(std::string("a\0\n\x1b\x7f\xc2\x85", 7)) == "a?????");
  CHECK(escaped("\xe2<") == "?&lt;");
  CHECK(escaped("\xc0\xbc") == "??");  // A long spelling of '<'.
  for (const char* bad :
       {"\xff", "\x80", "\xf0", "\xed\xa0\x80", "\xef\xbf\xbf", "\xf4\x90\x80\x80", "\xe2\x80\xa8"})
    CHECK(escaped(bad) == "?");
}

TEST_CASE("a write that fails leaves the old file, and a good one keeps links and permissions") {
  const TempFolder folder;
  const std::string file = folder.write("page", "old");
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{10, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Text error = error_of<std::system_error>([&] { replace_file(file, std::string(99, 'x')); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(error == has("File too large"));
  CHECK(read_file(file) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);

  const fs::perms own = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(file, own);
  fs::create_symlink("page", folder / "link");
  replace_file(folder / "link", "new");
  CHECK(read_file(file) == "new");
  CHECK(fs::status(file).permissions() == own);
}

TEST_CASE("the trainer writes a page that stands alone, and learns the same bits") {
  const Reported job;
  const Text page = job.page({"--epochs=300", "--dropout=0.1", "--save", job / "with"});
  for (const char* part :
       {"Test accuracy<b>100.00%", "Of steps 11 to 30", ">rank 1</text>",
        "<title>gradient bucket 0", "<title>optimizer", "fit in one bucket", "Memory per rank"})
    CHECK(page == has(part));
  for (const char* part : {"<script", "src=", "href=", "url(", "pretend", "nan", "–"})
    CHECK_MESSAGE(count(page, part) == 0, part);
  CHECK(page.text.size() < 100'000);

  REQUIRE(job.with({"--data", job.data, "--ranks=2", "--hidden=8", "--batch-size=16",
                    "--epochs=300", "--dropout=0.1", "--save", job / "without"})
              .code == 0);
  CHECK(read_file(job / "with") == read_file(job / "without"));
}

TEST_CASE("the page says what is unusual about a run") {
  const Reported job;
  const Text slowed = job.page({"--epochs=1"}, {"LOCKSTEP_LINK=1Gbit,50us"});
  CHECK(slowed == has("pretend slow link"));
  CHECK(slowed == has(", pretend link slowed to 1Gbit,50us</text>"));
  CHECK(job.page({"--ranks=1"}) == has("there is only one rank"));
  CHECK(job.page({"--max-steps=1"}) == has("may still have been warming up"));
  CHECK(job.page({"--max-steps=0"}) == has("took no steps"));
}

TEST_CASE("names of files, labels and classes stay text") {
  const Reported job;
  Rows rows = plants();
  rows[0][0] = "<script>length";
  rows[0][2] = "<script>soil";
  for (Strings& row : rows) row[3] = "<script>" + row[3];
  const std::string data = job.write("<script>&\x1b\xff.csv", csv(rows));
  const Text classes = job.page({"--data", data});
  const Text numbers = job.page({"--data", data, "--task=regression", "--label=<script>length"});
  CHECK(numbers == has("Test error in &#39;&lt;script&gt;length"));
  CHECK(numbers == has("Test RMSE"));
  for (const Text& page : {classes, numbers}) {
    CHECK(page == has("&lt;script&gt;&amp;??.csv"));
    CHECK(count(page, "<script") == 0);
  }
}

TEST_CASE("a resumed run goes on with its curves, and a finished one keeps its page") {
  const Reported job;
  Strings flags{"--epochs=4", "--checkpoint", job / "saved", "--metrics", job / "metrics"};
  flags.emplace_back("--max-steps=7");
  CHECK(job.page(flags) == has("after 2.33 epochs"));
  flags.pop_back();
  const Text resumed = job.page(flags);
  CHECK(resumed == has("resumed after step 7"));
  CHECK(resumed == has("Of steps 10 to 12"));
  CHECK(count(resumed, "<title>training: ") == 4);
  CHECK(job.page(flags) == resumed.text);
}

TEST_CASE("a run that a signal stops still writes its page") {
  const Reported job;
  Subprocess trainer(job.command({"--epochs=1000000", "--checkpoint", job / "saved"}));
  REQUIRE(eventually([&] { return trainer.output_so_far() == has("test loss"); }));
  kill(trainer.pid(), SIGTERM);
  CHECK(trainer.wait().code == 128 + SIGTERM);
  CHECK(Text{read_file(job.file)} == has("A signal stopped this run"));
  CHECK(Text{read_file(job.file)} == has("A typical step"));
}

TEST_CASE("a bad path is refused before training, and a failed run leaves the old page") {
  const Reported job;
  job.write("run.html", "old");
  const auto refused = [&](const Strings& flags, const std::string& words) {
    check_refused(run(job.command(flags)), words);
  };
  refused({"--report", job / "missing/run.html"}, "its folder does not exist");
  refused({"--report", job.path()}, "it is a folder");
  refused({"--report", job.data}, "--data and --report name the same file");
  for (const std::string flag : {"--save", "--metrics", "--checkpoint"})
    refused({flag, job.file}, flag + " and --report name the same file");
  check_refused(run(job.command({}), {"LOCKSTEP_TRACE=" + job.file}), "name the same file");
  check_refused(job.with({"--load=model", "--evaluate", "--report", job.file}), "does not train");
  refused({"--task=regression", "--label=mass", "--lr=1e6"}, "not finite");
  CHECK(read_file(job.file) == "old");
}
