#pragma once

#include <lockstep/core/message.hpp>
#include <lockstep/core/tracing/tracer.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>

namespace lockstep::detail {

/// Returns the calling thread's tracer, or null if tracing is off. Queued work keeps the result, so
/// that it shows in the trace of the rank that started it even if a helper thread runs it.
inline std::shared_ptr<Tracer> share_current_tracer() {
  return current_tracer() != nullptr ? current_tracer()->shared_from_this() : nullptr;
}

/// Traces one stage of a collective for as long as it lives. With a null tracer it does nothing.
class CollectiveSpan : NonCopyable {
 public:
  /// The span's name is `prefix` followed by the collective's. If the stage queues GPU work on
  /// `stream`, the GPU's time for that work is traced too.
  CollectiveSpan(Tracer* tracer, const CollectiveDesc& desc, const char* prefix,
                 Stream* stream = nullptr) {
    if (tracer == nullptr) return;
    using enum CollectiveDesc::Kind;
    const std::string_view purpose = desc.line == 0 ? desc.origin.data() : "";
    const std::string_view name = purpose.starts_with("gradient bucket")
                                      ? purpose.substr(0, purpose.find(" of "))
                                      : name_of(desc.kind);
    const Span::Track track = desc.kind == Send   ? Span::Track::Sends
                              : desc.kind == Recv ? Span::Track::Receives
                                                  : Span::Track::Collectives;
    span_.emplace(*tracer, message("{}{}", prefix, name), track,
                  desc.device.is_cpu() || tracer->timed_stream() == nullptr ? nullptr : stream);
  }
  ~CollectiveSpan() {
    if (span_) span_->close();
  }

 private:
  std::optional<OpenSpan> span_;
};

}  // namespace lockstep::detail
