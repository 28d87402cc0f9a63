#include <charconv>
#include <map>
#include <thread>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/backends/slow_link.hpp>

namespace lockstep::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Starts = std::span<const std::int64_t>;

/// A number and one of the `units`, or -1.
double quantity(std::string_view text, const std::map<std::string_view, double>& units) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(text.substr(rest - text.data()));
  return error == std::errc{} && unit != units.end() ? number * unit->second : -1;
}

class SlowTransport final : public HostTransport {
 public:
  SlowTransport(std::unique_ptr<HostTransport> inner, Link link, int ranks)
      : inner_(std::move(inner)),
        link_(std::move(link)),
        ranks_(ranks),
        name_(message("{}, slowed to {}", inner_->name(), link_.text)) {}

  // In a ring, a reduce-scatter or an all-gather takes N - 1 hops with 1/N of the data in each, and
  // an all-reduce is one of each.
  void all_reduce(const CollectiveDesc& call, const Array& data) override {
    take(call, 2 * (ranks_ - 1), share_of(data), [&] { inner_->all_reduce(call, data); });
  }
  void all_gather(const CollectiveDesc& call, const Array& part, const Array& whole,
                  Starts starts) override {
    take(call, ranks_ - 1, share_of(whole), [&] { inner_->all_gather(call, part, whole, starts); });
  }
  void reduce_scatter(const CollectiveDesc& call, const Array& whole, const Array& part,
                      Starts starts) override {
    take(call, ranks_ - 1, share_of(whole),
         [&] { inner_->reduce_scatter(call, whole, part, starts); });
  }
  /// Piece by piece along a chain, so all links carry it at once.
  void broadcast(const CollectiveDesc& call, const Array& data) override {
    take(call, ranks_ - 1, static_cast<double>(data.bytes()) / std::max(ranks_ - 1, 1),
         [&] { inner_->broadcast(call, data); });
  }
  void send(const CollectiveDesc& call, const Array& data) override {
    take(call, 1, static_cast<double>(data.bytes()), [&] { inner_->send(call, data); });
  }
  void recv(const CollectiveDesc& call, const Array& data) override {
    take(call, 1, static_cast<double>(data.bytes()), [&] { inner_->recv(call, data); });
  }
  /// Fingerprints count as riding on their data. A barrier has none.
  std::span<const CollectiveDesc> exchange(const CollectiveDesc& call) override {
    const std::span<const CollectiveDesc> calls = inner_->exchange(call);
    if (call.kind == CollectiveDesc::Kind::Barrier) take(call, ranks_ - 1, 0, [] {});
    return calls;
  }
  std::unique_ptr<HostTransport> split(const CollectiveDesc& call,
                                       const std::vector<int>& members) override {
    return slow_down(inner_->split(call, members), link_, static_cast<int>(members.size()));
  }

  const char* name() const override { return name_.c_str(); }
  Stream& stream(const CollectiveDesc& call) override { return inner_->stream(call); }
  void send_call(const CollectiveDesc& call) override { inner_->send_call(call); }
  CollectiveDesc recv_call(const CollectiveDesc& call) override { return inner_->recv_call(call); }
  void reply(const CollectiveDesc& call, bool answer) override { inner_->reply(call, answer); }
  bool await_reply(const CollectiveDesc& call) override { return inner_->await_reply(call); }
  void check_alive(const CollectiveDesc& call, std::chrono::milliseconds waited) const override {
    inner_->check_alive(call, waited);
  }
  void finish() override { inner_->finish(); }

 private:
  double share_of(const Array& data) const { return static_cast<double>(data.bytes()) / ranks_; }

  /// It sleeps, as a thread does while a network card works, and so leaves the core to others.
  template <class Transfer>
  void take(const CollectiveDesc& call, int hops, double bytes_per_hop,
            const Transfer& transfer) const {
    const std::chrono::duration<double> needed(
        hops * (link_.latency + bytes_per_hop / link_.bytes_per_second));
    const auto end = Clock::now() + needed;
    transfer();
    constexpr std::chrono::milliseconds kLookAroundEvery(100);
    for (; end - Clock::now() > kLookAroundEvery; check_alive(call, {}))
      std::this_thread::sleep_for(kLookAroundEvery);
    std::this_thread::sleep_until(end);
  }

  std::unique_ptr<HostTransport> inner_;
  Link link_;
  int ranks_;
  std::string name_;
};

}  // namespace

std::optional<Link> Link::parse(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const std::size_t comma = text.find(',');
  const std::string_view whole = text;
  Link link{text,
            quantity(whole.substr(0, comma), {{"kbit", 1e3}, {"Mbit", 1e6}, {"Gbit", 1e9}}) / 8,
            comma == std::string::npos
                ? 0
                : quantity(whole.substr(comma + 1), {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}})};
  if (!(link.bytes_per_second >= 1 && link.latency >= 0 && link.latency <= 60)) {
    fail(
        "[LOCKSTEP_LINK] {} is not a link such as 1Gbit,50us: a rate in kbit, Mbit or Gbit, and a "
        "latency of up to 60 s in us, ms or s",
        quote(text));
  }
  return link;
}

std::unique_ptr<HostTransport> slow_down(std::unique_ptr<HostTransport> inner, const Link& link,
                                         int ranks) {
  return std::make_unique<SlowTransport>(std::move(inner), link, ranks);
}

}  // namespace lockstep::detail
