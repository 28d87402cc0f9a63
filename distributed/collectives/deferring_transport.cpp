#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/distributed/collectives/deferring_transport.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

void DeferringTransport::all_reduce(const CollectiveDesc& call, const Array& data) {
  add(call, {data}, {},
      [this](const CollectiveDesc& c, auto a, Starts) { gpu_.all_reduce(c, a[0]); });
}

void DeferringTransport::broadcast(const CollectiveDesc& call, const Array& data) {
  add(call, {data}, {},
      [this](const CollectiveDesc& c, auto a, Starts) { gpu_.broadcast(c, a[0]); });
}

void DeferringTransport::all_gather(const CollectiveDesc& call, const Array& part,
                                    const Array& whole, Starts starts) {
  add(call, {part, whole}, starts,
      [this](const CollectiveDesc& c, auto a, Starts s) { gpu_.all_gather(c, a[0], a[1], s); });
}

void DeferringTransport::reduce_scatter(const CollectiveDesc& call, const Array& whole,
                                        const Array& part, Starts starts) {
  add(call, {whole, part}, starts,
      [this](const CollectiveDesc& c, auto a, Starts s) { gpu_.reduce_scatter(c, a[0], a[1], s); });
}

void DeferringTransport::add(const CollectiveDesc& call, const std::vector<Array>& arrays,
                             Starts starts, Move move) {
  // The address tells groups apart. No other group can get it while a graph keeps this one alive.
  std::vector<std::int64_t> settings{reinterpret_cast<std::intptr_t>(&group_),
                                     static_cast<std::int64_t>(call.kind),
                                     static_cast<std::int64_t>(call.reduction), call.peer};
  settings.insert(settings.end(), starts.begin(), starts.end());
  const auto launch = [this, call, move = std::move(move),
                       kept = std::vector(starts.begin(), starts.end())](CommandList::Arrays a) {
    group_.run_deferred([&] { move(call, a, kept); });
  };
  stream_.last_collective =
      GraphCapture::list_for(call.device)
          ->add_collective(settings, arrays, gpu_.stream(call), group_.shared_from_this(), launch);
}

}  // namespace lockstep::detail
