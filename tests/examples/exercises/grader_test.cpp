// Tests the exercises' grader. variants.py tries it on typical wrong answers.

#include <nlohmann/json.hpp>

#include "support/subprocess.hpp"

using namespace test;
namespace fs = std::filesystem;

namespace {

using Json = nlohmann::json;

constexpr int kExercises = 12;

Outcome grader(Strings arguments) {
  arguments.insert(arguments.begin(), LOCKSTEP_GRADER);
  return run(arguments);
}

std::string exercise_file(int number) {
  for (const auto& entry : fs::directory_iterator(source_path("examples/exercises"))) {
    if (entry.path().filename().string().starts_with(std::to_string(number) + "_"))
      return entry.path();
  }
  throw std::runtime_error("there is no file for exercise " + std::to_string(number));
}

/// Returns an answer to exercise 4 with this body. It leaves out exercise.hpp, to compile sooner.
std::string ring_answer(const std::string& body, const std::string& includes = "") {
  return includes + R"(
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
#include "grader/checks.hpp"
using namespace course;
void ring(const Tensor& data, const ProcessGroup& world) {)" +
         body + R"(}
int main(int argc, char** argv) { return run_checks(checks::ring(ring), argc, argv); }
)";
}

/// Grades an answer to exercise 4 that must get no points.
Json failing_grade(const std::string& answer, const std::string& time_limit = "5") {
  const TempFolder folder;
  const Outcome outcome = grader(
      {"4", "--json", "--time-limit", time_limit, "--file", folder.write("answer.cpp", answer)});
  REQUIRE_MESSAGE(outcome.code == 1, outcome.err);
  Json grade = Json::parse(outcome.out.text);
  CHECK(grade["score"] == 0);
  CHECK(grade["max_score"] == 5);
  return grade;
}

Text said(const Json& grade, const char* field, int check = 0) {
  return {grade["tests"][check][field].get<std::string>()};
}

}  // namespace

TEST_CASE("each untouched exercise fails every check, and points to its gap and its page") {
  for (int number = 1; number <= kExercises; ++number) {
    INFO("exercise ", number);
    const std::string file = exercise_file(number), text = read_file(file);
    if (text.find("todo();") == std::string::npos) {
      skip("exercise " + std::to_string(number) + " has been worked on");
      continue;
    }
    const Outcome outcome = grader({std::to_string(number), "--file", file});
    CHECK(outcome.code == 1);
    CHECK(outcome.out == has("reached the todo() at line"));
    CHECK(outcome.out == has("\n0 of 5 checks pass."));
    CHECK_FALSE(outcome.out == has("warning"));
    const std::string last = outcome.out.lines().back();
    CHECK(fs::exists(last.substr(last.find(" is in ") + 7)));
    CHECK(read_file(file) == text);
  }
}

TEST_CASE("each solution passes every check") {
  if (!fs::exists(source_path("examples/exercises/solutions"))) {
    const Outcome outcome = grader({"1", "--solution"});
    CHECK(outcome.code == 2);
    CHECK(outcome.err == has("the solutions have been removed"));
    return skip("the solutions have been removed");
  }
  for (int number = 1; number <= kExercises; ++number) {
    const Outcome outcome = grader({std::to_string(number), "--solution", "--json"});
    INFO(outcome.out, outcome.err);
    REQUIRE(outcome.code == 0);
    const Json grade = Json::parse(outcome.out.text);
    CHECK(grade["exercise"] == number);
    CHECK(grade["score"] == 5);
    CHECK(grade["max_score"] == 5);
    CHECK(grade["output"] == "");  // The compiler has no warning.
  }
}

TEST_CASE("an answer that cannot be built gets the reason") {
  const Json refused = failing_grade(ring_answer("no_such_function();"));
  CHECK(Text{refused["output"].get<std::string>()} == has("no_such_function"));
  CHECK(said(refused, "hint") == has("the compiler's first error"));
  CHECK(said(failing_grade("int no_main;\n"), "happened") == has("the linker"));
}

TEST_CASE("the library's own version is refused") {
  const Json grade = failing_grade(
      ring_answer(R"(data::write_file("", "");)", "#include <lockstep/data/write_file.hpp>"));
  CHECK(said(grade, "happened") == has("calls lockstep::data::write_file"));
}

TEST_CASE("an answer that breaks gets a message that says how") {
  // Each of the five checks runs in a process of its own, and begins with another case.
  const Json grade = failing_grade(ring_answer(R"(
    if (data.numel() == 60 && world.size() == 2) world.recv(data, 1 - world.rank());
    if (data.numel() == 61) { std::puts("so far so good"); std::vector<int>()[3] = 1; }
    if (data.numel() == 3) data.view({2});
    if (data.numel() == 1201) _exit(0);
    while (data.numel() == 900'000) std::puts("again and again");
  )"));
  CHECK(said(grade, "hint", 0) == has("This is a deadlock"));
  CHECK(said(grade, "happened", 0) == has("answer.cpp:"));
  CHECK(said(grade, "happened", 1) == has("it crashed"));
  CHECK(said(grade, "case", 1) == "2 ranks, 61 elements");
  CHECK(said(grade, "output", 1) == has("so far so good"));
  CHECK(said(grade, "happened", 2) == has("it threw an exception: [view]"));
  CHECK(said(grade, "happened", 3) == has("exited with the code 0 before the check was done"));
  CHECK(said(grade, "hint", 4) == has("endless loop that prints"));
}

TEST_CASE("an answer that never ends is stopped") {
  const Json looping = failing_grade(ring_answer("for (volatile int i = 0; i == 0;) {}"), "1");
  CHECK(said(looping, "happened") == has("1 s of CPU time"));
  CHECK(said(looping, "hint") == has("endless loop"));
  CHECK(said(looping, "output", 1) == has("Not run"));
  CHECK(said(failing_grade(ring_answer("pause();"), "1"), "happened") == has("still waiting"));

  const Json growing = failing_grade(ring_answer(R"(
    if (data.numel() == 60) for (std::vector<std::string> list;;) list.emplace_back(1 << 24, 'x');
    while (data.numel() == 61) world.barrier();
  )"),
                                     "60");
  CHECK(said(growing, "happened", 0) == has("MB of memory"));
  CHECK(said(growing, "happened", 1) == has("thousands of calls"));
}

TEST_CASE("what an answer prints, and the name of its file, stay text") {
  const TempFolder folder;
  const std::string file =
      folder.write("-a \"b\" $(c).txt", ring_answer(R"(std::puts("\"\\\x1b[2J\xff");)"));
  const Json grade = Json::parse(grader({"4", "--json", "--file", file}).out.text);
  CHECK(grade["file"] == file);
  CHECK(said(grade, "output") == has("\"\\\x1b[2J\xef\xbf\xbd"));
  CHECK(grader({"4", "--file", file}).out == has("\"\\?[2J"));
}

TEST_CASE("a wrong command is refused with its cause") {
  const auto refusal = [](const Strings& arguments) {
    const Outcome outcome = grader(arguments);
    CHECK(outcome.code == 2);
    CHECK(outcome.out == "");
    return outcome.err;
  };
  CHECK(refusal({"13"}) == has("there is no exercise '13'"));
  CHECK(refusal({"1", "2"}) == has("the number of one exercise"));
  CHECK(refusal({"1", "--jsno"}) == has("--jsno"));
  CHECK(refusal({"1", "--file", "missing.cpp"}) == has("'missing.cpp' is not a file"));
  CHECK(refusal({"1", "--file", "a.cpp", "--solution"}) == has("not both"));
  CHECK(refusal({"1", "--time-limit", "0"}) == has("--time-limit takes whole seconds"));
}

TEST_CASE("./run exercise lists the exercises, and refuses a wrong number, before it builds") {
  const Outcome list = run({source_path("run"), "exercise"});
  CHECK(list.code == 0);
  CHECK(list.out == has("   9  Full sharding\n  10  "));
  CHECK(run({source_path("run"), "exercise", "3", "--help"}).out == list.out.text);
  const Outcome wrong = run({source_path("run"), "exercise", "*"});
  CHECK(wrong.code == 2);
  CHECK(wrong.err == has("There is no exercise"));
}
