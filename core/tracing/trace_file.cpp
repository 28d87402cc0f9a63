#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/tracing/trace_file.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kVariable = "LOCKSTEP_TRACE";
constexpr int kProcessOutsideRanks = 1'000'000;
/// Above any rank, since Perfetto moves the thread with its process's number to the top.
constexpr int kFirstThread = 1000;

std::atomic<bool> outside_ranks_stopped = false;

std::string path_given() { return os::get_env(kVariable).value_or(""); }

/// Fixed at its first use, since the program may change its folder.
const std::string& path() {
  static const auto* const fixed = new std::string(std::filesystem::absolute(path_given()));
  return *fixed;
}

/// The bytes of the UTF-8 character that `text` starts with, or 0 if it starts with none.
std::size_t character_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const std::size_t length = std::countl_one(first);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  unsigned code = first & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<unsigned, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast.at(length) && code <= 0x10ffff && !is_surrogate ? length : 0;
}

std::string json_text(std::string_view text) {
  std::string escaped = "\"";
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const int first = static_cast<unsigned char>(text[0]);
    if (length == 0) {
      escaped += '?';
    } else if (first == '"' || first == '\\' || first < 0x20) {
      escaped += message("\\u{:04x}", first);
    } else {
      escaped += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return escaped + '"';
}

/// Never negative, though a wall clock can be set back.
std::string microseconds(std::int64_t nanoseconds) {
  nanoseconds = std::max<std::int64_t>(nanoseconds, 0);
  return message("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string name_event(const char* kind, int process, int thread, const std::string& name) {
  return message(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", kind,
                 process, thread, json_text(name));
}

/// A viewer drops a span that overlaps another without being inside it. So what runs side by side,
/// such as two groups' collectives, is spread over as many rows as it needs.
class Rows {
 public:
  /// The first row with room. Spans must come in the order of their starts, the longer first.
  int place(const Span& span) {
    const std::int64_t end = span.start + span.duration;
    for (int row = 0;; ++row) {
      std::vector<std::int64_t>& ends = ends_of_open_spans_[row];
      while (!ends.empty() && ends.back() <= span.start) ends.pop_back();
      if (ends.empty() || (span.track == Span::Track::Program && end <= ends.back())) {
        ends.push_back(end);
        return row;
      }
    }
  }

 private:
  std::map<int, std::vector<std::int64_t>> ends_of_open_spans_;
};

/// Each thread that is not a rank has a tracer, and leaves it to a later thread when it ends.
struct OutsideRanks {
  std::mutex mutex;
  std::vector<std::shared_ptr<Tracer>> tracers;

  std::shared_ptr<Tracer> borrow() {
    const std::scoped_lock lock(mutex);
    for (const std::shared_ptr<Tracer>& tracer : tracers) {
      if (tracer.use_count() == 1) return tracer;
    }
    return tracers.emplace_back(std::make_shared<Tracer>(Device::cpu()));
  }
  void write() {
    const std::scoped_lock lock(mutex);
    for (int i = 0; i < std::ssize(tracers); ++i) {
      add_to_trace_file(*tracers[i], kProcessOutsideRanks + i,
                        i == 0 ? "outside ranks" : message("outside ranks, thread {}", i + 1),
                        trace_origin());
    }
  }
};

Tracer* borrow_tracer() {
  static auto* const outside = new OutsideRanks;  // Never freed: threads may outlive `main`.
  start_trace_file();
  [[maybe_unused]] static const int registered = std::atexit([] {
    try {
      if (!outside_ranks_stopped) outside->write();
    } catch (const Error& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
  });
  thread_local const std::shared_ptr<Tracer> borrowed = outside->borrow();
  return borrowed.get();
}

}  // namespace

bool has_trace_file() { return !path_given().empty(); }

std::int64_t trace_origin() {
  static const std::int64_t origin = Tracer::now();
  return origin;
}

void start_trace_file() {
  static std::mutex mutex;
  static bool emptied = false;
  const std::scoped_lock lock(mutex);
  if (emptied) return;
  const os::ReplacingFile trial(kVariable, path_given());
  os::ReplacingFile::remove_drafts(path());
  std::error_code there_is_none;
  std::filesystem::resize_file(path(), 0, there_is_none);
  trace_origin();
  emptied = true;
}

void add_to_trace_file(Tracer& tracer, int process, const std::string& title, std::int64_t origin) {
  constexpr std::array kTracks{"program", "collectives", "sends", "receives"};
  std::vector<Span> spans = tracer.spans();
  std::ranges::sort(spans, {}, [](const Span& s) { return std::pair(s.start, -s.duration); });
  std::array<Rows, 2 * kTracks.size()> rows;
  std::array<int, rows.size()> rows_named{};
  std::string events = name_event("process_name", process, 0, title);
  for (const Span& span : spans) {
    const int kind = static_cast<int>(span.track);
    const int track = kind + (span.on_gpu ? static_cast<int>(kTracks.size()) : 0);
    const int row = rows.at(track).place(span);
    const int thread = kFirstThread + track + row * static_cast<int>(rows.size());
    if (row == rows_named.at(track)) {
      const int count = ++rows_named.at(track);
      const std::string name = message("{}{}{}", kTracks.at(kind), span.on_gpu ? " on the GPU" : "",
                                       count > 1 ? message(" ({})", count) : "");
      events += ",\n" + name_event("thread_name", process, thread, name);
    }
    events += message(",\n{{\"ph\":\"X\",\"name\":{},\"pid\":{},\"tid\":{},\"ts\":{},\"dur\":{}}}",
                      json_text(span.name.data()), process, thread,
                      microseconds(span.start - origin), microseconds(span.duration));
  }
  // The closing bracket gives way to a comma, so the file is valid JSON after each rank.
  events += ']';
  os::extend_file(kVariable, path(), "[", ",\n", events);
}

Tracer* tracer_outside_ranks() {
  static const bool is_on = has_trace_file();
  if (!is_on || outside_ranks_stopped) return nullptr;
  thread_local Tracer* const own = borrow_tracer();
  return own;
}

void stop_tracing_outside_ranks() { outside_ranks_stopped = true; }

}  // namespace lockstep::detail
