#include "flags.hpp"

#include <charconv>
#include <cmath>
#include <filesystem>
#include <iostream>

#include <CLI/CLI.hpp>
#include <unistd.h>

#include <lockstep/core/threads.hpp>

namespace mlp {
namespace {

namespace fs = std::filesystem;
using lockstep::DeviceType;

constexpr int kMostDefaultCpuRanks = 8;
constexpr std::int64_t kLargestCount = 1'000'000'000;

/// CLI11 would take "010" as octal and "-1" as a huge unsigned number, so numbers are read here.
template <class T>
T read_number(const std::string& flag, const std::string& text, T least, T most) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error == std::errc{} && stop == end && value >= least && value <= most) return value;
  std::ostringstream problem;
  problem << flag << ": " << in_quotes(text) << " is not a "
          << (std::is_integral_v<T> ? "whole " : "") << "number from " << least << " to " << most;
  throw std::runtime_error(problem.str());
}

std::vector<std::int64_t> read_widths(const std::string& text) {
  std::vector<std::int64_t> widths;
  if (text == "none") return widths;
  std::istringstream items(text + ",");
  for (std::string item; std::getline(items, item, ',');) {
    widths.push_back(
        read_number<std::int64_t>("--hidden", CLI::detail::trim_copy(item), 1, kLargestCount));
  }
  return widths;
}

/// Finding this out after the last epoch would lose the training.
void require_writable(const std::string& flag, const std::string& path, bool must_be_regular) {
  const auto refuse = [&](const std::string& reason) {
    throw std::runtime_error(flag + ": cannot write " + in_quotes(path) + ": " + reason);
  };
  if (path.empty()) refuse("the name is empty");
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) refuse(error.message());
  if (fs::is_directory(status)) refuse("it is a folder");
  if (must_be_regular && fs::exists(status) && !fs::is_regular_file(status)) {
    refuse("it is not a regular file");
  }
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) refuse("permission denied");
  if (fs::exists(status) && !must_be_regular) return;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path), error).parent_path();
  if (!fs::is_directory(folder, error)) refuse("its folder does not exist");
  if (access(folder.c_str(), W_OK) != 0) refuse("its folder is not writable");
}

class Parser {
 public:
  Parser() {
    app_.get_formatter()->column_width(34);
    app_.set_version_flag("--version", LOCKSTEP_VERSION);
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    add_data_and_model();
    add_ranks();
    add_training();
    add_output();
  }

  std::optional<Flags> parse(int argc, const char* const* argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return std::nullopt;
    } catch (const CLI::ExtrasError&) {
      throw std::runtime_error(in_quotes(app_.remaining().at(0)) + " is not a flag; see --help");
    }
    if (!flags_.save.empty() && !flags_.metrics.empty() &&
        fs::weakly_canonical(fs::absolute(flags_.save)) ==
            fs::weakly_canonical(fs::absolute(flags_.metrics))) {
      throw std::runtime_error("--save and --metrics name the same file");
    }
    const bool on_cpu = flags_.run.device == DeviceType::CPU ||
                        (!flags_.run.device && lockstep::cuda_device_count() == 0);
    const char* ranks_variable = std::getenv("LOCKSTEP_RANKS");
    if (on_cpu && !flags_.run.ranks && (ranks_variable == nullptr || *ranks_variable == '\0')) {
      flags_.run.ranks = std::min(lockstep::usable_cores(), kMostDefaultCpuRanks);
    }
    return flags_;
  }

 private:
  using Text = const std::string&;

  CLI::Option* add(Text flag, Text value_name, Text help, const std::function<void(Text)>& store) {
    return app_.add_option_function<std::string>(flag, store, help)
        ->type_name(value_name)
        ->group(group_);
  }

  template <class T, class Target>
  CLI::Option* add_number(Text flag, Target& target, T least, T most, Text help) {
    return add(flag, std::is_integral_v<T> ? "N" : "X", help,
               [=, &target](Text text) { target = read_number<T>(flag, text, least, most); });
  }

  template <class Target>
  CLI::Option* add_count(Text flag, Target& target, Text help) {
    return add_number<std::int64_t>(flag, target, 1, kLargestCount, help);
  }

  void add_choice(Text flag, const std::vector<std::string>& choices, Text help,
                  const std::function<void(Text)>& store) {
    const std::string list = CLI::detail::join(choices, "|");
    add(flag, list, help, [=](Text text) {
      if (std::ranges::find(choices, text) == choices.end()) {
        throw std::runtime_error(flag + ": " + in_quotes(text) + " is not one of " + list);
      }
      store(text);
    });
  }

  void add_data_and_model() {
    group_ = "Data and model";
    add("--data", "PATH",
        "A folder of MNIST-style IDX files, or 'generated'\n(Fashion-MNIST if installed, else "
        "generated)",
        [this](Text path) {
          if (path.empty()) throw std::runtime_error("--data: the path is empty");
          flags_.data = path;
        });
    add("--hidden", "N,N,...", "Hidden layers' widths, or 'none' (256,128)",
        [this](Text text) { flags_.hidden = read_widths(text); });
    add_number<std::uint64_t>("--seed", flags_.seed, 0, UINT64_MAX,
                              "Seeds the weights and the shuffling (0)");
  }

  void add_ranks() {
    group_ = "Ranks";
    add_number("--ranks", flags_.run.ranks, 1, 256,
               "Processes (one per GPU, else per core up to 8)");
    add_choice("--device", {"auto", "cpu", "cuda"}, "Where to train (auto)", [this](Text name) {
      if (name != "auto") flags_.run.device = lockstep::Device(name).type();
    });
    add_number("--threads", flags_.run.threads, 1, 1024,
               "Threads per rank (its share of the cores)");
  }

  void add_training() {
    group_ = "Training";
    add_count("--epochs", flags_.epochs, "Passes over the data (10)");
    add_number<std::int64_t>("--max-steps", flags_.max_steps, 0, INT64_MAX,
                             "Stop early, without changing the schedule");
    add_count("--batch-size", flags_.batch_size, "Samples per step, over all ranks (128)")
        ->excludes(add_count("--batch-size-per-rank", flags_.batch_size_per_rank,
                             "Samples per step on each rank"));
    add_choice("--optimizer", {"sgd"}, "The update rule (sgd)", [](Text /*only_choice*/) {});
    add_number("--lr", flags_.lr, 0.0, 1e6, "Learning rate (0.05)");
    add_number("--momentum", flags_.momentum, 0.0, 1.0, "SGD's momentum (0.9)");
    add_choice("--schedule", {"cosine", "constant"}, "Cosine falls to 0 over all epochs (cosine)",
               [this](Text name) { flags_.cosine_schedule = name == "cosine"; });
  }

  void add_output() {
    group_ = "Output";
    add("--save", "FILE", "Write the weights as safetensors", [this](Text path) {
      require_writable("--save", path, true);
      flags_.save = path;
    });
    add("--metrics", "FILE", "Write a line of JSON for each epoch", [this](Text path) {
      require_writable("--metrics", path, false);
      flags_.metrics = path;
    });
  }

  CLI::App app_{"Trains a multilayer perceptron, data-parallel. Defaults are in parentheses.",
                "lockstep-mlp"};
  std::string group_;
  Flags flags_;
};

}  // namespace

std::string in_quotes(const std::string& text) {
  std::string shown = text;
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
  return "'" + shown + "'";
}

std::optional<Flags> parse_flags(int argc, const char* const* argv) {
  return Parser().parse(argc, argv);
}

}  // namespace mlp
