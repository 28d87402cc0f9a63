// What lockstep-mlp's outputs may replace, and what they may reveal.

#include <map>

#include <sys/stat.h>

#include "distributed/launch/launchers.hpp"
#include "tables.hpp"

using namespace test;
namespace fs = std::filesystem;

namespace {

struct OutputJob : Trainer {
  Strings command(const Strings& flags) const {
    return Strings{program_path("lockstep-mlp"), "--device=cpu", "--ranks=1", "--threads=1"} +
           Strings{"--data", data, "--hidden=4", "--batch-size=16", "--epochs=2"} + flags;
  }
  Outcome attempt(const Strings& flags) const { return run(command(flags)); }
  Text finish(const Strings& flags, const Strings& variables = {}) const {
    const Outcome outcome = run(command(flags), variables);
    REQUIRE_MESSAGE(outcome.code == 0, outcome.err);
    return outcome.out;
  }
  Outcome predict_to(const std::string& output) const {
    return with({"--load", model, "--predict", data, "--output", output});
  }
  /// Writes one output of each kind.
  void write_all() const {
    finish({"--save", model, "--metrics", metrics, "--report", report, "--checkpoint", state},
           {"LOCKSTEP_TRACE=" + trace});
    REQUIRE(predict_to(predictions).code == 0);
  }
  Strings outputs() const { return {model, metrics, report, predictions, trace, checkpoint}; }

  std::string data = write("plants.csv", csv(plants()));
  std::string metrics = *this / "metrics";
  std::string report = *this / "report";
  std::string predictions = *this / "predictions";
  std::string trace = *this / "trace";
  std::string state = *this / "state";
  std::string checkpoint = *this / "state/checkpoint.safetensors";
};

/// Returns the start of a command line whose stdout is appended to `file`.
Strings appending_to(const std::string& file) { return {"sh", "-c", R"(exec "$@" >>"$0")", file}; }

}  // namespace

TEST_CASE("an output replaces a file of its own kind, and no other") {
  const OutputJob job;
  job.write_all();
  const Strings others{job.write("prices.csv", "index,price\n0,2.5\n"),
                       job.write("poem.csv", "line,text\n1,Tyger\n"),
                       job.write("page.html", "<!doctype html>\n<p>Mine</p>\n"),
                       job.write("list.json", R"([{"epoch":1}])")};
  const std::string copy = job / "copy";
  const std::map<std::string, std::function<Outcome()>> writers{
      {job.model, [&] { return job.attempt({"--save", copy}); }},
      {job.metrics, [&] { return job.attempt({"--metrics", copy}); }},
      {job.report, [&] { return job.attempt({"--report", copy}); }},
      {job.predictions, [&] { return job.predict_to(copy); }},
      {job.trace, [&] { return run(job.command({}), {"LOCKSTEP_TRACE=" + copy}); }}};
  for (const auto& writer : writers) {
    for (const std::string& old : job.outputs() + others) {
      INFO(writer.first, " over ", old);
      fs::copy_file(old, copy, fs::copy_options::overwrite_existing);
      const Outcome outcome = writer.second();
      if (old == writer.first) {
        CHECK_MESSAGE(outcome.code == 0, outcome.err);
      } else {
        check_refused(outcome, "so it is not replaced");
        CHECK(read_file(copy) == read_file(old));
      }
    }
  }
  const std::string older = job / "state/checkpoint-1.safetensors";
  fs::copy_file(job.model, older, fs::copy_options::overwrite_existing);
  check_refused(job.attempt({"--checkpoint", job.state, "--epochs=3"}), "is not a checkpoint");
}

TEST_CASE("a run that fails or is killed leaves the old metrics, and a resumed one replaces them") {
  const OutputJob job;
  job.finish({"--metrics", job.metrics, "--epochs=5"});
  const std::string old = read_file(job.metrics);
  CHECK(run(appending_to("/dev/full") + job.command({"--metrics", job.metrics})).code != 0);
  CHECK(read_file(job.metrics) == old);

  const Strings flags{"--metrics", job.metrics, "--checkpoint", job.state, "--schedule=constant"};
  {
    const Subprocess killed(job.command(flags + Strings{"--epochs=100000000"}));
    REQUIRE(eventually([&] { return fs::exists(job / "state/checkpoint-1.safetensors"); }));
  }
  CHECK(read_file(job.metrics) == old);
  const Strings partial = Text{read_file(job.metrics + ".partial")}.lines();
  job.finish(flags + Strings{"--epochs=" + std::to_string(partial.size() + 1)});
  const Strings lines = Text{read_file(job.metrics)}.lines();
  REQUIRE(lines.size() > partial.size());
  CHECK(lines[0] == partial[0]);
  CHECK_FALSE(fs::exists(job.metrics + ".partial"));
}

TEST_CASE("a trace is replaced only once the new run has written its own") {
  const OutputJob job;
  const Strings traced{"LOCKSTEP_TRACE=" + job.trace};
  job.finish({"--ranks=2"}, traced);
  const std::string old = read_file(job.trace);
  {
    const Subprocess killed(job.command({"--epochs=100000000"}), traced);
    REQUIRE(eventually([&] { return killed.output_so_far() == has("epoch "); }));
  }
  CHECK(read_file(job.trace) == old);
  job.finish({}, traced);
  CHECK(Text{old} == has("rank 1"));
  CHECK(read_file(job.trace).find("rank 1") == std::string::npos);
}

TEST_CASE("outputs go through links, and /dev/stdout adds to the file that the shell opened") {
  const OutputJob job;
  job.write_all();
  const std::string expected = read_file(job.predictions);
  fs::create_hard_link(job.write("predictions", "line,old\n"), job / "old");
  fs::create_symlink(job.predictions, job / "link");
  CHECK(job.predict_to(job / "link").code == 0);
  CHECK(read_file(job.predictions) == expected);
  CHECK(read_file(job / "old") == "line,old\n");  // It was not written in place.

  const std::string log = job.write("log", "earlier\n");
  CHECK(run(appending_to(log) + job.command({"--metrics=/dev/stdout", "--ranks=2"})).code == 0);
  CHECK(run(appending_to(log) + Strings{program_path("lockstep-mlp"), "--load", job.model,
                                        "--predict", job.data, "--output=/dev/stdout"})
            .code == 0);
  for (const char* part : {"earlier\ndata ", "\n{\"epoch\":2,", "\ndone ", "line,kind,"})
    CHECK(Text{read_file(log)} == has(part));
}

TEST_CASE("--load with --save does not fall back on the default data") {
  const SmallImages images;
  const std::string model = images / "model";
  REQUIRE(Trainer::with({"--data", images.path(), "--max-steps=0", "--save", model}).code == 0);
  check_refused(Trainer::with({"--load", model, "--save", model}), "needs --data");
}

TEST_CASE("rerunning a finished run keeps its metrics, and other flags are refused") {
  for (const std::string end : {"--epochs=2", "--max-steps=4"}) {
    const OutputJob job;
    const Strings flags = Strings{end, "--lr=0.01", "--dropout=0.1", "--save", job.model} +
                          Strings{"--metrics", job.metrics, "--checkpoint", job.state};
    job.finish(flags);
    const std::string lines = read_file(job.metrics);
    CHECK(job.finish(flags + Strings{"--ranks=2"}) == has("0 steps"));
    CHECK(read_file(job.metrics) == lines);

    fs::remove(job.model);
    for (const char* flag : {"--lr=0.02", "--batch-size=8", "--dropout=0.2", "--epochs=1"}) {
      const Outcome outcome = job.attempt(flags + Strings{flag});
      CHECK_MESSAGE(outcome.err == has("does not fit the flags"), flag);
      CHECK(outcome.code == 1);
    }
    CHECK_FALSE(fs::exists(job.model));
    job.finish(flags + Strings{"--lr=0.02", "--epochs=3", "--max-steps=99"});
  }
}

TEST_CASE("outputs may lie in the folder that --checkpoint makes") {
  const OutputJob job;
  const Strings flags{"--save",       job / "runs/1/model", "--metrics", job / "runs/metrics",
                      "--checkpoint", job / "runs/1/"};
  check_refused(job.attempt(flags + Strings{"--save", job / "runs/2/model"}), "does not exist");
  check_refused(job.attempt(flags + Strings{"--save", job / "runs/1/checkpoint.safetensors"}),
                "name the same file");
  job.finish(flags);
  CHECK(fs::exists(job / "runs/1/model"));
  CHECK(job.finish(flags) == has("0 steps"));
}

TEST_CASE("outputs, new or old, are no more readable than the data") {
  const mode_t usual = umask(022);
  const auto check = [](const OutputJob& job, int mode) {
    fs::permissions(job.data, static_cast<fs::perms>(mode));
    job.write_all();
    for (const std::string& output : job.outputs())
      CHECK_MESSAGE(static_cast<int>(fs::status(output).permissions()) == mode, output);
  };
  const OutputJob job;
  for (const int mode : {0644, 0640, 0600}) check(job, mode);
  check(OutputJob(), 0600);

  // The model passes the data's privacy on.
  CHECK(job.predict(csv(plants()), {"--output", job / "later"}).code == 0);
  CHECK(static_cast<int>(fs::status(job / "later").permissions()) == 0600);
  umask(usual);
}

TEST_CASE("a report holds no folder names") {
  const OutputJob job;
  fs::create_directory(job / "secret");
  Rows rows = plants();
  rows[5][3] = "";  // The note about this row names the file.
  job.finish({"--data", job.write("secret/a.csv", csv(rows)), "--test-data",
              job.write("secret/b.csv", csv({rows[0], {"1", "2", "loam", "fern"}, rows[5]})),
              "--report", job.report});
  const Text page{read_file(job.report)};
  CHECK(page == has("a.csv"));
  CHECK(page == has("b.csv"));
  CHECK(page.text.find("secret") == std::string::npos);

  const SmallImages images;
  job.finish({"--data", images.path(), "--report", job.report});
  CHECK(read_file(job.report).find(fs::path(images.path()).filename()) == std::string::npos);
}
