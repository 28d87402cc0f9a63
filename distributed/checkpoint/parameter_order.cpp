#include <charconv>
#include <sstream>

#include <lockstep/distributed/checkpoint/parameter_order.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {
namespace {

constexpr std::string_view kStatePrefix = "state.";

std::vector<std::string> parameter_lines(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

bool is_unnamed(const std::string& line) { return line.starts_with(quote("")); }

}  // namespace

std::string describe_parameters(const optim::Optimizer& optimizer, const TrackedTensors& tensors) {
  const OptimizerState& state = *OptimizerAccess::state(optimizer);
  std::string text;
  for (std::size_t i = 0; i < state.parameters.size(); ++i) {
    text += message("{} in group {}\n", quote(tensors.name_of(state.parameters[i])),
                    state.progress[i].group);
  }
  return text;
}

std::optional<std::size_t> parameter_index_in(std::string_view key) {
  if (!key.starts_with(kStatePrefix)) return std::nullopt;
  std::size_t index = 0;
  const auto [end, error] =
      std::from_chars(key.data() + kStatePrefix.size(), key.data() + key.size(), index);
  if (error != std::errc{} || !key.substr(end - key.data()).starts_with('.')) return std::nullopt;
  return index;
}

ParameterOrder::ParameterOrder(std::string name, const std::string& saved,
                               const std::string& present)
    : name_(std::move(name)) {
  const std::vector<std::string> before = parameter_lines(saved);
  std::vector<std::string> now = parameter_lines(present);
  // An older file has no names. If the numbers differ otherwise, the optimizer refuses the state.
  if (saved == present || before.size() != now.size()) return;
  for (std::size_t i = 0; i < before.size(); ++i) {
    auto match = is_unnamed(before[i]) ? now.end() : std::ranges::find(now, before[i]);
    // A parameter that has no name in one of the runs is taken to have kept its position.
    if (match == now.end() && (is_unnamed(before[i]) || is_unnamed(now[i])))
      match = now.begin() + static_cast<std::ptrdiff_t>(i);
    if (match == now.end() || match->empty()) {
      fail(
          "[Checkpoint] {} was saved with the parameter {}, and no longer has it there; give it "
          "the "
          "same parameters and groups, in the same order",
          quote(name_), before[i]);
    }
    positions_.push_back(match - now.begin());
    match->clear();  // No other parameter may take this position.
  }
  if (std::ranges::is_sorted(positions_)) positions_.clear();
}

std::string ParameterOrder::present_key(const std::string& key) const {
  if (positions_.empty() || key.find("param_groups.") != std::string::npos) return key;
  const std::optional<std::size_t> index = parameter_index_in(key);
  if (!index || *index >= positions_.size()) {
    fail(
        "[Checkpoint] {} has its parameters in another order than at the save, and its entry {} "
        "names none of them; list them in the same order",
        quote(name_), quote(key));
  }
  return message("{}{}{}", kStatePrefix, positions_[*index],
                 key.substr(key.find('.', kStatePrefix.size())));
}

}  // namespace lockstep::detail
