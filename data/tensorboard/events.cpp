// The messages are protocol buffers. The numbers of their fields are those of TensorBoard's
// event.proto and summary.proto.

#include <protozero/pbf_writer.hpp>

#include <lockstep/data/tensorboard/events.hpp>

namespace lockstep::detail {
namespace {

// The fields of an event.
constexpr int kWallTime = 1, kEventStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;

template <class AddFields>
std::string event(double time, std::int64_t step, const AddFields& add_fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  writer.add_double(kWallTime, time);
  writer.add_int64(kEventStep, step);
  add_fields(writer);
  return bytes;
}

}  // namespace

void require_event_support() {}

std::string version_event(double time) {
  return event(time, 0, [](auto& writer) { writer.add_string(kFileVersion, "brain.Event:2"); });
}

std::string restart_event(double time, std::int64_t step) {
  return event(time, step, [](auto& writer) {
    constexpr int kStatus = 1, kStart = 1;
    protozero::pbf_writer(writer, kSessionLog).add_enum(kStatus, kStart);
  });
}

std::string scalar_event(double time, std::int64_t step, const std::string& tag, float value) {
  constexpr int kValue = 1, kTag = 1, kSimpleValue = 2;
  return event(time, step, [&](auto& writer) {
    protozero::pbf_writer summary(writer, kSummary);
    protozero::pbf_writer point(summary, kValue);
    point.add_string(kTag, tag);
    point.add_float(kSimpleValue, value);
  });
}

}  // namespace lockstep::detail
