// The page that lockstep-mlp writes for --report.

#include <csignal>

#include "tables.hpp"

using namespace test;

namespace {

int count(const Text& page, const std::string& part) {
  int found = 0;
  for (auto at = page.text.find(part); at != std::string::npos; at = page.text.find(part, at + 1))
    ++found;
  return found;
}

struct ReportJob : Trainer {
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

  std::string data = write("plants.csv", csv(plants()));  // An epoch has three steps.
  std::string file = *this / "run.html";
};

}  // namespace

TEST_CASE("the trainer writes a page that stands alone, and learns the same bits") {
  const ReportJob job;
  const Text page = job.page({"--epochs=300", "--dropout=0.1", "--save", job / "with"});
  for (const char* part : {"Test accuracy<b>100.00%", "Of steps 11 to 30", ">rank 1</text>",
                           "<title>gradient bucket 0", "<title>optimizer", "fit in one bucket",
                           "Confusion matrix", "the baseline gets", "Memory per rank"})
    CHECK(page == has(part));
  for (const char* part : {"<script", "src=", "href=", "url(", "simulated", "nan", "–"})
    CHECK_MESSAGE(count(page, part) == 0, part);
  CHECK(page.text.size() < 100'000);

  REQUIRE(job.with({"--data", job.data, "--ranks=2", "--hidden=8", "--batch-size=16",
                    "--epochs=300", "--dropout=0.1", "--save", job / "without"})
              .code == 0);
  CHECK(read_file(job / "with") == read_file(job / "without"));
}

TEST_CASE("the page says what is unusual about a run") {
  const ReportJob job;
  const Text slowed = job.page({"--epochs=1"}, {"LOCKSTEP_LINK=1Gbit,50us"});
  CHECK(slowed == has("simulated slow link"));
  CHECK(slowed == has(", simulated link slowed to 1Gbit,50us</text>"));
  CHECK(job.page({"--ranks=1"}) == has("there is only one rank"));
  CHECK(job.page({"--max-steps=1"}) == has("may still have been warming up"));
  CHECK(job.page({"--max-steps=0"}) == has("took no steps"));
}

TEST_CASE("names of files, labels and classes stay text") {
  const ReportJob job;
  Rows rows = plants();
  rows[0][0] = "<script>length";
  rows[0][2] = "<script>soil";
  for (Strings& row : rows) row[3] = "<script>" + row[3];
  const std::string data = job.write("<script>&\x1b\xff.csv", csv(rows));
  const Text classes = job.page({"--data", data});
  const Text numbers = job.page({"--data", data, "--task=regression", "--label=<script>length"});
  CHECK(numbers == has("Test error in &#39;&lt;script&gt;length"));
  CHECK(numbers == has("Test RMSE"));
  CHECK(numbers == has("Predicted against true"));
  CHECK(classes == has("&lt;script&gt;fern</text>"));
  for (const Text& page : {classes, numbers}) {
    CHECK(page == has("&lt;script&gt;&amp;??.csv"));
    CHECK(count(page, "<script") == 0);
  }
}

TEST_CASE("a resumed run goes on with its curves, and a finished one keeps its page") {
  const ReportJob job;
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
  const ReportJob job;
  Subprocess trainer(job.command({"--epochs=1000000", "--checkpoint", job / "saved"}));
  REQUIRE(eventually([&] { return trainer.output_so_far() == has("test loss"); }));
  kill(trainer.pid(), SIGTERM);
  CHECK(trainer.wait().code == 128 + SIGTERM);
  CHECK(Text{read_file(job.file)} == has("A signal stopped this run"));
  CHECK(Text{read_file(job.file)} == has("A typical step"));
}

TEST_CASE("a bad path is refused before training, and a failed run leaves the old page") {
  const ReportJob job;
  const Text old = job.page({"--max-steps=0"});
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
  CHECK(read_file(job.file) == old.text);
}
