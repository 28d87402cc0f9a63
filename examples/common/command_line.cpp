#include "command_line.hpp"

#include <algorithm>

#include <CLI/CLI.hpp>

#include "file_checks.hpp"

namespace common {

struct CommandLine::Parser : CLI::App {
  using CLI::App::App;
};

CommandLine::CommandLine(Text program, Text description)
    : parser_(std::make_unique<Parser>(description, program)) {
  parser_->get_formatter()->column_width(34);
  parser_->set_version_flag("--version", LOCKSTEP_VERSION);
  parser_->option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

CommandLine::~CommandLine() = default;

void CommandLine::add(Text flag, Text value_name, Text help, const Store& store) {
  parser_->add_option_function<std::string>(flag, store, help)
      ->type_name(value_name)
      ->group(group_);
}

void CommandLine::add_switch(Text flag, bool& target, bool value, Text help) {
  parser_->add_flag_callback(flag, [&target, value] { target = value; }, help)->group(group_);
}

void CommandLine::add_choice(Text flag, const std::vector<std::string>& choices, Text help,
                             const Store& store) {
  const std::string list = joined(choices, "|");
  add(flag, list, help, [=](Text text) {
    if (std::ranges::find(choices, text) == choices.end())
      throw std::runtime_error(concat(flag, ": ", in_quotes(text), " is not one of ", list));
    store(text);
  });
}

void CommandLine::add_text(Text flag, Text value_name, std::string& target, Text help) {
  add(flag, value_name, help, [flag, &target](Text text) {
    if (text.empty()) throw std::runtime_error(flag + ": the name is empty");
    target = text;
  });
}

void CommandLine::add_list(Text flag, Text value_name, std::vector<std::string>& target,
                           Text help) {
  parser_->add_option(flag, target, help)
      ->type_name(value_name)
      ->group(group_)
      ->allow_extra_args(false)
      ->take_all();
}

void CommandLine::make_exclusive(Text flag, Text other) {
  parser_->get_option(flag)->excludes(parser_->get_option(other));
}

bool CommandLine::parse(int argc, const char* const* argv) {
  try {
    parser_->parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    parser_->exit(request, text);
    write_output("", text.view());
    return false;
  } catch (const CLI::ExtrasError&) {
    throw std::runtime_error(in_quotes(parser_->remaining().at(0)) + " is not a flag; see --help");
  }
  return true;
}

bool CommandLine::is_given(Text flag) const {
  const CLI::Option* option = parser_->get_option_no_throw(flag);
  return option != nullptr && option->count() > 0;
}

// CLI11's `needs` and `excludes` are not used for these two, because they give the user no reason
// and they crowd --help.

void CommandLine::require_with(Text flag, Text other) const {
  if (is_given(flag) && !is_given(other)) throw std::runtime_error(concat(flag, " needs ", other));
}

void CommandLine::refuse_with(Text flag, const std::vector<std::string>& others,
                              Text reason) const {
  for (Text other : others) {
    if (is_given(flag) && is_given(other))
      throw std::runtime_error(concat(flag, " excludes ", other, ": ", reason));
  }
}

}  // namespace common
