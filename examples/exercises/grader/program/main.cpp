// The program behind `./run exercise N`. start.sh describes its flags.

#include <array>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <optional>

#include <fmt/format.h>
#include <getopt.h>

#include "grader/program/grading.hpp"
#include "grader/program/report.hpp"

namespace course {
namespace {

struct Request {
  std::string number;
  std::optional<std::filesystem::path> file;
  bool solution = false;
  bool json = false;
  GradingOptions options;
};

int parse_seconds(std::string_view text) {
  int seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error == std::errc{} && end == text.data() + text.size() && seconds >= 1 && seconds <= 3600)
    return seconds;
  throw std::runtime_error(
      fmt::format("--time-limit takes whole seconds from 1 to 3600, not '{}'", text));
}

Request parse(int argc, char** argv) {
  const std::array<option, 5> flags{{{"file", required_argument, nullptr, 'f'},
                                     {"json", no_argument, nullptr, 'j'},
                                     {"solution", no_argument, nullptr, 's'},
                                     {"time-limit", required_argument, nullptr, 't'},
                                     {}}};
  Request request;
  int numbers = 0;
  // The "-" makes getopt return each word that is not a flag as the flag 1.
  for (int flag = 0; (flag = getopt_long(argc, argv, "-", flags.data(), nullptr)) != -1;) {
    switch (flag) {
      case 1:
        request.number = optarg;
        ++numbers;
        break;
      case 'f': request.file = optarg; break;
      case 'j': request.json = true; break;
      case 's': request.solution = true; break;
      case 't': request.options.cpu_seconds = parse_seconds(optarg); break;
      default: throw std::runtime_error("./run exercise --help lists the flags");
    }
  }
  if (numbers != 1 || optind < argc) throw std::runtime_error("give the number of one exercise");
  if (request.solution && request.file)
    throw std::runtime_error("give --solution or --file, not both");
  return request;
}

/// Returns whether the answer has passed every check.
bool serve(Request request) {
  const Exercise exercise = Exercise::find(request.number);
  const auto file = request.solution ? exercise.solution() : request.file.value_or(exercise.file());
  if (request.solution && !exists(file))
    throw std::runtime_error("the solutions have been removed from this copy of the course");
  if (!is_regular_file(file) || !std::ifstream(file))
    throw std::runtime_error(fmt::format("'{}' is not a file that can be read", file.string()));
  if (!request.solution && !request.file)
    request.options.keep_program = programs_folder() / ("exercise-" + request.number);

  const Grade result = grade(exercise, file, request.options);
  const std::string report = request.json ? as_json(result) : as_text(result);
  if (std::fputs(report.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw std::runtime_error("the report could not be written");
  return result.score() == std::ssize(result.checks);
}

}  // namespace
}  // namespace course

int main(int argc, char** argv) {
  try {
    return course::serve(course::parse(argc, argv)) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "grader: %s\n", error.what());
    return 2;
  }
}
