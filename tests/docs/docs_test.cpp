// Checks that the manual's C++ compiles and that its links lead somewhere.

#include <set>

#include "support/subprocess.hpp"

using namespace test;
namespace fs = std::filesystem;

namespace {

/// A Markdown file, split into its C++ blocks and its prose.
struct Page {
  explicit Page(fs::path file) : path(std::move(file)) {
    std::string language;
    for (const std::string& line : Text{read_file(path)}.lines()) {
      if (line.starts_with("```")) {
        language = language.empty() ? line : "";
        if (language == "```cpp") code.emplace_back();
      } else if (language == "```cpp") {
        code.back() += line + '\n';
      } else if (language.empty()) {
        prose += line + '\n';
        if (line.starts_with('#')) anchors.insert(anchor_of(line.substr(line.find(' ') + 1)));
      }
    }
  }

  /// Returns the name that GitHub gives to a heading, which links put after the `#`.
  static std::string anchor_of(const std::string& heading) {
    std::string anchor;
    for (const unsigned char letter : heading) {
      if (letter == ' ') anchor += '-';
      if (std::isalnum(letter) != 0 || letter == '-' || letter == '_')
        anchor += static_cast<char>(std::tolower(letter));
    }
    return anchor;
  }

  fs::path path;
  Strings code;
  std::string prose;
  std::set<std::string> anchors;
};

std::vector<Page> pages() {
  std::vector<Page> all;
  for (const char* name : {"README.md", "CONTRIBUTING.md", "CHANGELOG.md"}) {
    REQUIRE_MESSAGE(fs::exists(source_path(name)), name);
    all.emplace_back(source_path(name));
  }
  for (const auto& entry : fs::recursive_directory_iterator(source_path("docs"))) {
    if (entry.path().extension() == ".md") all.emplace_back(entry.path());
  }
  return all;
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  return text;
}

/// Declares the names that a fragment of code in the manual may use without defining them.
constexpr const char* kSurroundings = R"(
#include <iostream>
#include <lockstep/lockstep.hpp>
using namespace lockstep;
extern dist::ProcessGroup world;
extern nn::Sequential net;
extern dist::DistributedDataParallel<nn::Sequential> model;
extern optim::SGD opt;
extern optim::CosineAnnealingLR schedule;
extern data::DataLoader<2> loader;
extern Tensor x, y, z, a, b, loss, indices, features, labels;
extern int epoch, parts;
void train_a_step(const Tensor&, const Tensor&);
void save();
)";

void check_compiles(const std::string& program) {
  const TempFolder folder;
  const Outcome outcome = run({LOCKSTEP_COMPILER, "-std=c++20", "-fsyntax-only", "-I",
                               LOCKSTEP_INCLUDE_DIR, folder.write("manual.cpp", program)});
  CHECK_MESSAGE(outcome.code == 0, outcome.err);
}

}  // namespace

TEST_CASE("the code in the manual compiles, and a lesson's is part of its program") {
  std::string lessons;
  for (const auto& entry : fs::directory_iterator(source_path("examples/lessons")))
    lessons += without_spaces(read_file(entry.path()));
  std::string program = kSurroundings;
  int blocks = 0;
  for (const Page& page : pages()) {
    if (page.path.filename() == "CHANGELOG.md") continue;  // It may show code for older releases.
    for (const std::string& code : page.code) {
      if (page.path.parent_path().filename() == "lessons") {
        CHECK_MESSAGE(lessons.find(without_spaces(code)) != std::string::npos, page.path, code);
        continue;
      }
      // A whole program goes into a namespace of its own, and a fragment into a function.
      const bool is_whole = code.find("int main(") != std::string::npos;
      program += "#line 1 \"" + page.path.filename().string() + "\"\n" +
                 (is_whole ? "namespace" : "void") + " block" + std::to_string(++blocks) +
                 (is_whole ? " {\n" : "() {\n") + code + "}\n";
    }
  }
  CHECK(blocks >= 10);
  check_compiles(program);
}

TEST_CASE("our side of the table beside PyTorch compiles") {
  const std::string prose = Page(source_path("docs/pytorch.md")).prose;
  const std::size_t start = prose.find("## Side by side");
  std::string program = kSurroundings;
  int snippets = 0;
  for (const std::string& row :
       Text{prose.substr(start, prose.find("\n## ", start) - start)}.lines()) {
    for (auto open = row.find('`', row.find(" | ")); open != std::string::npos;) {
      const std::size_t close = row.find('`', open + 1);
      const std::string code = row.substr(open + 1, close - open - 1);
      open = row.find('`', close + 1);
      if (code.find("torchrun") != std::string::npos || code.starts_with("LOCKSTEP_")) continue;
      // A cell holds options, a statement, a type or a bare name. Each needs its own wrapping.
      const std::string statement = code.starts_with("{.")
                                        ? "dist::DataParallelOptions options" + code
                                    : code.find_first_of("( ") != std::string::npos ? code
                                    : code.find('<') != std::string::npos
                                        ? "using Type = " + code
                                        : "} }; using " + code + "; struct After { void f() {";
      program += "namespace snippet" + std::to_string(++snippets) +
                 " { struct In : nn::Module { void f() { " + statement + "; } }; }\n";
    }
  }
  CHECK(snippets >= 25);
  check_compiles(program);
}

TEST_CASE("every link in the manual leads to a file, and to a heading if it names one") {
  for (const Page& page : pages()) {
    const std::string& text = page.prose;
    for (auto at = text.find("]("); at != std::string::npos; at = text.find("](", at + 1)) {
      const std::string link = text.substr(at + 2, text.find(')', at) - at - 2);
      const bool is_lambda = text[at - 1] == '[';
      if (is_lambda || link.starts_with("https://")) continue;
      INFO(page.path, " links to ", link);
      const std::size_t mark = link.find('#');
      const fs::path target =
          mark == 0 ? page.path : page.path.parent_path() / link.substr(0, mark);
      CHECK(fs::exists(target));
      if (mark != std::string::npos) CHECK(Page(target).anchors.contains(link.substr(mark + 1)));
    }
  }
}
