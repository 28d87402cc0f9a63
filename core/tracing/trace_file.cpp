#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/exception_text.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/tracing/trace_file.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kTraceVariable = "LOCKSTEP_TRACE";
constexpr int kProcessOutsideRanks = 1'000'000;
/// Thread ids start above any rank, because Perfetto moves a thread to the top if its id equals the
/// id of its process.
constexpr int kFirstThread = 1000;

/// A trace's first event holds its origin, which tells one run's file from another's.
constexpr std::string_view kTraceStart = R"([{"origin":)";
constexpr std::string_view kTraceStartWithoutOrigin = R"([{"args":{"name":)";

std::atomic<bool> outside_ranks_stopped = false;

std::string path_given() { return os::get_env(kTraceVariable).value_or(""); }

/// Returns the file's absolute path. It is fixed on the first call, because the program may later
/// change its working folder.
const std::string& trace_path() {
  static const auto* const fixed = new std::string(std::filesystem::absolute(path_given()));
  return *fixed;
}

/// Returns an event as JSON. Any bytes of a name that are not valid UTF-8 become U+FFFD.
std::string event_text(const nlohmann::json& event) {
  return event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// A negative time becomes 0. It can occur if someone sets the wall clock back.
double microseconds(std::int64_t nanoseconds) {
  return static_cast<double>(std::max<std::int64_t>(nanoseconds, 0)) / 1000;
}

/// Returns the metadata event that gives a process or a thread its name in the viewer.
std::string name_event(const char* kind, int process, int thread, const std::string& name) {
  return event_text(
      {{"ph", "M"}, {"name", kind}, {"pid", process}, {"tid", thread}, {"args", {{"name", name}}}});
}

/// Assigns the spans of one track to rows. A viewer drops a span that overlaps another in its row
/// without lying inside it. Concurrent spans, such as the collectives of two groups, therefore need
/// separate rows.
class TrackRows {
 public:
  /// Returns the first row in which `span` fits. Spans must be placed in order of their start
  /// times, and the longer one first if two start together.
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

/// The pool of tracers for threads that are not ranks. A thread borrows one for its lifetime, and a
/// later thread may then reuse it.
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
      const std::string title =
          i == 0 ? "outside ranks" : message("outside ranks, thread {}", i + 1);
      add_to_trace_file(trace_events(*tracers[i], kProcessOutsideRanks + i, title, trace_origin()),
                        trace_origin());
    }
  }
};

Tracer* borrow_tracer() {
  static auto* const outside =
      new OutsideRanks;  // It is never freed, since threads may outlive `main`.
  start_trace_file();
  [[maybe_unused]] static const int registered = std::atexit([] {
    try {
      if (!outside_ranks_stopped) outside->write();
    } catch (...) {
      std::fprintf(stderr, "%s\n", text_of(std::current_exception()));
      // With glibc, a second `exit` changes the exit code and still runs the remaining handlers.
      std::exit(1);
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
  static bool started = false;
  const std::scoped_lock lock(mutex);
  if (started) return;
  // Creating a draft and discarding it shows now, and not at exit, whether the file can be written.
  const os::ReplacingFile trial(kTraceVariable, path_given());
  if (std::filesystem::exists(trace_path())) {
    const os::InputFile old(kTraceVariable, path_given());
    if (old.size() > 0 && !old.starts_with(kTraceStart) &&
        !old.starts_with(kTraceStartWithoutOrigin)) {
      old.refuse("is not a trace, so it is not replaced; give another name, or remove it");
    }
  }
  os::ReplacingFile::remove_drafts(trace_path());
  trace_origin();
  started = true;
}

std::string trace_events(Tracer& tracer, int process, const std::string& title,
                         std::int64_t origin) {
  constexpr std::array kTracks{"program", "collectives", "sends", "receives"};
  std::vector<Span> spans = tracer.spans();
  std::ranges::sort(spans, {}, [](const Span& s) { return std::pair(s.start, -s.duration); });
  std::array<TrackRows, 2 * kTracks.size()> rows;
  std::array<int, rows.size()> rows_named{};
  std::string events = name_event("process_name", process, 0, title);
  nlohmann::json event{{"ph", "X"}, {"pid", process}};  // "X" marks an event with a duration.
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
    event["name"] = span.name.data();
    event["tid"] = thread;
    event["ts"] = microseconds(span.start - origin);
    event["dur"] = microseconds(span.duration);
    events.append(",\n").append(event_text(event));
  }
  return events;
}

void add_to_trace_file(const std::string& events, std::int64_t origin, const std::string& suffix) {
  std::filesystem::path path = trace_path();
  path.replace_filename(path.stem().string() + suffix + path.extension().string());
  // The next rank replaces this bracket with a comma, so the file is valid JSON after each rank.
  os::extend_file(kTraceVariable, path, message("{}{},", kTraceStart, origin), ",\n{",
                  events.substr(1) + ']');
}

Tracer* tracer_outside_ranks() {
  static const bool is_on = has_trace_file();
  if (!is_on || outside_ranks_stopped) return nullptr;
  thread_local Tracer* const own = borrow_tracer();
  return own;
}

void stop_tracing_outside_ranks() { outside_ranks_stopped = true; }

}  // namespace lockstep::detail
