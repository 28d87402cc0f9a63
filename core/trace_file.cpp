#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <set>

#include <lockstep/core/message.hpp>
#include <lockstep/core/os/environment.hpp>
#include <lockstep/core/os/file.hpp>
#include <lockstep/core/trace_file.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kVariable = "LOCKSTEP_TRACE";
constexpr int kProcessOutsideRanks = 1'000'000;

std::atomic<bool> outside_ranks_stopped = false;

std::string path() { return os::get_env(kVariable).value_or(""); }

std::string json_text(std::string_view text) {
  std::string escaped = "\"";
  for (const char letter : text) {
    const bool special =
        letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < 0x20;
    escaped += special ? message("\\u{:04x}", static_cast<int>(letter)) : std::string{letter};
  }
  return escaped + '"';
}

std::string microseconds(std::int64_t nanoseconds) {
  return message("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string name_event(const char* kind, int process, int thread, const std::string& name) {
  return message(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", kind,
                 process, thread, json_text(name));
}

}  // namespace

bool has_trace_file() { return !path().empty(); }

void start_trace_file() {
  static std::once_flag emptied;
  std::call_once(emptied, [] {
    const os::ReplacingFile trial(kVariable, path());
    os::ReplacingFile::remove_drafts(path());
    std::error_code there_is_none;
    std::filesystem::resize_file(path(), 0, there_is_none);
  });
}

void add_to_trace_file(Tracer& tracer, int process, const std::string& title) {
  constexpr std::array kTracks{"program", "collectives", "sends", "receives"};
  std::string events = name_event("process_name", process, 0, title);
  std::set<int> named;
  for (const Span& span : tracer.spans()) {
    const int track = static_cast<int>(span.track);
    const int thread = 1 + track + (span.on_gpu ? static_cast<int>(kTracks.size()) : 0);
    if (named.insert(thread).second) {
      events +=
          ",\n" + name_event("thread_name", process, thread,
                             message("{}{}", kTracks.at(track), span.on_gpu ? " on the GPU" : ""));
    }
    events += message(",\n{{\"ph\":\"X\",\"name\":{},\"pid\":{},\"tid\":{},\"ts\":{},\"dur\":{}}}",
                      json_text(span.name.data()), process, thread, microseconds(span.start),
                      microseconds(std::max<std::int64_t>(span.duration, 0)));
  }
  // The closing bracket gives way to a comma, so the file is valid JSON after each rank.
  os::extend_file(kVariable, path(), "[", ",\n", events + "]");
}

Tracer* tracer_outside_ranks() {
  static const auto* const kept =
      has_trace_file() ? new std::shared_ptr(std::make_shared<Tracer>(Device::cpu())) : nullptr;
  if (kept == nullptr || outside_ranks_stopped) return nullptr;
  [[maybe_unused]] static const int registered = std::atexit([] {
    try {
      if (outside_ranks_stopped) return;
      start_trace_file();
      add_to_trace_file(**kept, kProcessOutsideRanks, "outside ranks");
    } catch (const Error& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
  });
  return kept->get();
}

void stop_tracing_outside_ranks() { outside_ranks_stopped = true; }

}  // namespace lockstep::detail
