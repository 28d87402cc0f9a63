#include <charconv>
#include <map>
#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/slow_link.hpp>

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;

/// Parses a number followed by one of the `units`, and returns their product. Returns -1 for any
/// other text.
double parse_quantity(std::string_view text, const std::map<std::string_view, double>& units) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(text.substr(rest - text.data()));
  return error == std::errc{} && unit != units.end() ? number * unit->second : -1;
}

class SlowTransport final : public Transport {
 public:
  SlowTransport(std::unique_ptr<Transport> inner, const ControlChannel& control, Link link)
      : inner_(std::move(inner)), control_(control), link_(std::move(link)) {}

  void run(const CollectiveDesc& desc, const Buffers& buffers) override {
    const auto bytes = static_cast<double>(std::max(buffers.in.bytes(), buffers.out.bytes()));
    const auto transfer = [&] { inner_->run(desc, buffers); };
    using enum CollectiveDesc::Kind;
    switch (desc.kind) {
      // In a ring, a reduce-scatter or an all-gather takes N - 1 hops with 1/N of the data in each,
      // and an all-reduce is one of each.
      case ReduceScatter:
      case AllGather: return delay(desc, ranks_ - 1, bytes / ranks_, transfer);
      case AllReduce: return delay(desc, 2 * (ranks_ - 1), bytes / ranks_, transfer);
      // A broadcast is modelled as a pipeline along a chain of ranks, in which all links work at
      // once.
      case Broadcast: return delay(desc, ranks_ - 1, bytes / std::max(ranks_ - 1, 1), transfer);
      default: return delay(desc, 1, bytes, transfer);
    }
  }
  /// The agreement before a transfer counts as travelling with its data. A barrier has no data, so
  /// it pays the latency alone.
  void barrier(const CollectiveDesc& desc) override {
    delay(desc, ranks_ - 1, 0, [] {});
  }

 private:
  /// Runs `transfer`, and then sleeps until the link would have finished it. Sleeping leaves the
  /// core to other threads, as waiting for a network card does.
  template <class Transfer>
  void delay(const CollectiveDesc& desc, int hops, double bytes_per_hop,
             const Transfer& transfer) const {
    const std::chrono::duration<double> needed(
        hops * (link_.latency + bytes_per_hop / link_.bytes_per_second));
    const auto end = Clock::now() + needed;
    transfer();
    constexpr std::chrono::milliseconds kCheckAliveEvery(100);
    for (; end - Clock::now() > kCheckAliveEvery; control_.check_alive(desc, {}))
      std::this_thread::sleep_for(kCheckAliveEvery);
    std::this_thread::sleep_until(end);
  }

  std::unique_ptr<Transport> inner_;
  const ControlChannel& control_;
  Link link_;
  int ranks_ = control_.members.size();
};

}  // namespace

std::optional<Link> Link::parse(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::size_t comma = text.find(',');
  const std::string_view whole = text;
  Link link{
      text,
      parse_quantity(whole.substr(0, comma), {{"kbit", 1e3}, {"Mbit", 1e6}, {"Gbit", 1e9}}) / 8,
      comma == std::string::npos
          ? 0
          : parse_quantity(whole.substr(comma + 1), {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}})};
  if (!(link.bytes_per_second >= 1 && link.latency >= 0 && link.latency <= 60)) {
    fail(
        "[LOCKSTEP_LINK] {} is not a link such as 1Gbit,50us: a rate in kbit, Mbit or Gbit, and a "
        "latency of up to 60 s in us, ms or s",
        quote(text));
  }
  return link;
}

std::unique_ptr<Transport> slow_down(std::unique_ptr<Transport> inner,
                                     const ControlChannel& control, const Link& link) {
  return std::make_unique<SlowTransport>(std::move(inner), control, link);
}

}  // namespace lockstep::detail
