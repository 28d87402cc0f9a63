#include "grader/log.hpp"

#include <algorithm>
#include <iterator>
#include <map>

#include <fmt/format.h>

#include "grader/check.hpp"

namespace course {

void Log::add(Event event) {
  constexpr std::size_t kMostEvents = 20'000;
  if (events.size() >= kMostEvents) {
    throw Failure("a few calls for each parameter or micro-batch",
                  fmt::format("a rank made thousands of calls, the last at line {}", event.line),
                  "A loop around this call never ends, or it sends one element at a time.");
  }
  if (event.kind != Event::Kind::Wait) event.id = static_cast<int>(events.size());
  events.push_back(std::move(event));
}

Log Log::after(const std::string& first, const std::string& last) const {
  Log part;
  bool inside = false;
  for (const Event& event : events) {
    const bool is_mark = event.kind == Event::Kind::Mark;
    if (is_mark && event.name == last) inside = false;
    if (inside) part.events.push_back(event);
    if (is_mark && event.name == first) {
      part.events.clear();
      inside = true;
    }
  }
  return part;
}

std::vector<Event> Log::calls() const {
  std::vector<Event> found;
  for (const Event& event : events) {
    if (event.kind == Event::Kind::Call) found.push_back(event);
  }
  return found;
}

double Log::bytes_sent() const {
  double bytes = 0;
  for (const Event& call : calls()) bytes += call.bytes_sent;
  return bytes;
}

std::string Log::describe_calls() const {
  std::map<std::pair<unsigned, std::string>, int> counts;
  for (const Event& call : calls()) ++counts[{call.line, call.name}];
  std::string text;
  for (const auto& [place, count] : counts) {
    text += fmt::format("{}{} of {} at line {}", text.empty() ? "" : ", ", counted(count, "call"),
                        place.second, place.first);
  }
  return text.empty() ? "no calls" : text;
}

}  // namespace course
