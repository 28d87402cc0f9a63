// The collectives of several hosts, on ranks that are threads and a network that counts.

#include <bit>
#include <deque>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include <lockstep/distributed/launch/rank.hpp>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;
using detail::Bytes;
using dist::ProcessGroup;

namespace {

/// The messages that are on their way, and what each rank has sent.
struct Wire {
  struct Sent {
    std::int64_t messages = 0;
    std::int64_t bytes = 0;
  };

  std::vector<int> hosts;
  std::vector<Sent> sent = std::vector<Sent>(hosts.size());
  std::mutex mutex = {};
  std::map<std::array<int, 3>, std::deque<std::vector<std::byte>>> queues = {};
};

class WireMessages final : public detail::net::Messages {
 public:
  WireMessages(Wire& wire, int rank) : wire_(wire), rank_(rank) {}

  void send(int rank, int tag, Bytes bytes) override {
    const std::scoped_lock lock(wire_.mutex);
    wire_.queues[{rank_, rank, tag}].emplace_back(bytes.begin(), bytes.end());
    ++wire_.sent[rank_].messages;
    wire_.sent[rank_].bytes += std::ssize(bytes);
  }
  void receive(int rank, int tag, Bytes bytes) override {
    expected_.emplace_back(std::array{rank, rank_, tag}, bytes);
  }
  bool are_done() override {
    const std::scoped_lock lock(wire_.mutex);
    for (; !expected_.empty(); expected_.pop_front()) {
      const auto& [key, room] = expected_.front();
      auto& queue = wire_.queues[key];
      if (queue.empty()) return false;
      if (queue.front().size() > room.size()) throw Error("a message is longer than its buffer");
      std::ranges::copy(queue.front(), room.begin());
      queue.pop_front();
    }
    return true;
  }
  std::vector<int> missing() override {
    return expected_.empty() ? std::vector<int>() : std::vector{expected_.front().first[0]};
  }

 private:
  Wire& wire_;
  int rank_;
  std::list<std::pair<std::array<int, 3>, Bytes>> expected_;
};

class WireNetwork final : public detail::net::Network {
 public:
  WireNetwork(Wire& wire, int rank) : wire_(wire), rank_(rank) {}

  const char* name() const override { return "wire"; }
  const std::vector<int>& hosts() const override { return wire_.hosts; }
  std::unique_ptr<detail::net::Messages> messages(std::vector<detail::Array> /*owners*/) override {
    return std::make_unique<WireMessages>(wire_, rank_);
  }
  void make_progress() override {}
  int last_tag() const override { return 1000; }
  void shut_down() override {}

 private:
  Wire& wire_;
  int rank_;
};

/// Runs `body` on ranks whose hosts are `hosts`, and returns what each rank has sent.
std::vector<Wire::Sent> on_hosts(const std::vector<int>& hosts, const dist::RankFunction& body) {
  Wire wire{hosts};
  const int size = static_cast<int>(hosts.size());
  const detail::Settings settings(
      "on_hosts", {.device = DeviceType::CPU, .timeout = std::chrono::minutes(2), .threads = 1},
      std::nullopt);
  std::map<int, std::shared_ptr<detail::JobStore>> stores;
  for (const int host : std::set(hosts.begin(), hosts.end()))
    stores[host] = std::make_shared<detail::JobStore>(size);
  std::vector<std::exception_ptr> errors(size);
  {
    std::deque<std::jthread> threads;
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back([&, rank] {
        detail::Rank own(stores.at(hosts[rank]), rank);
        own.network = std::make_shared<WireNetwork>(wire, rank);
        own.cores = 0;
        try {
          body(own.start(settings));
        } catch (...) {
          errors[rank] = std::current_exception();
        }
        errors[rank] = own.end(errors[rank]);
      });
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  for (const auto& [key, queue] : wire.queues) CHECK(queue.empty());
  return wire.sent;
}

std::vector<int> equal_hosts(int hosts, int ranks_each) {
  std::vector<int> all(std::size_t{1} * hosts * ranks_each);
  for (int rank = 0; rank < std::ssize(all); ++rank) all[rank] = rank - rank % ranks_each;
  return all;
}

/// Whole numbers, whose sums are exact in any order.
Tensor numbers_of(int rank, std::int64_t count) {
  return (arange(count) + 1000 * rank).to(DType::Float64);
}

void check_all_collectives(const ProcessGroup& group, std::int64_t count) {
  const int size = group.size();
  const Tensor own = numbers_of(group.rank(), count);
  const Tensor sum = numbers_of(0, count) * size + 500 * size * (size - 1);
  const auto reduced = [&](dist::ReduceOp op) {
    Tensor copy = own.clone();
    group.all_reduce(copy, op);
    return copy;
  };
  CHECK(equal(reduced(dist::ReduceOp::Sum), sum));
  CHECK(equal(reduced(dist::ReduceOp::Avg), sum / size));
  CHECK(equal(reduced(dist::ReduceOp::Max), numbers_of(size - 1, count)));
  CHECK(equal(group.all_gather(group.reduce_scatter(own, dist::ReduceOp::Avg)), sum / size));

  // Rank 1 has no rows, and the others have different numbers.
  std::vector<Tensor> parts;
  parts.reserve(size);
  for (int r = 0; r < size; ++r) parts.push_back(numbers_of(r, r == 1 ? 0 : count + r));
  CHECK(equal(group.all_gather(parts[group.rank()]), cat(parts)));

  for (const int root : {0, size - 1}) {
    const Tensor copy = own.clone();
    group.broadcast(copy, root);
    CHECK(equal(copy, numbers_of(root, count)));
  }
  if (size == 1) return;
  const dist::Work sent = group.send_async(own, (group.rank() + 1) % size);
  const Tensor received = zeros_like(own);
  const int before = (group.rank() + size - 1) % size;
  group.recv(received, before);
  sent.wait();
  CHECK(equal(received, numbers_of(before, count)));
}

}  // namespace

TEST_CASE("every collective is right, however the ranks are spread over the hosts") {
  for (const std::vector<int>& hosts : std::vector<std::vector<int>>{
           {0, 1}, {0, 0, 0, 3}, {0, 1, 2, 0, 1, 0}, {0, 1, 2, 3, 4}, {0, 1, 1, 3, 4, 5, 6, 7}}) {
    CAPTURE(hosts.size());
    on_hosts(hosts, [](ProcessGroup& world) {
      for (const std::int64_t count : {0, 1, 37, 4096, 4097, 20'001})
        check_all_collectives(world, count);
      // These groups have their ranks in reverse order, and some lie on one host.
      check_all_collectives(world.split(world.rank() % 3, -world.rank()), 5000);
    });
  }
}

TEST_CASE("data that takes several segments and stages arrives whole") {
  on_hosts({0, 1, 2, 0}, [](ProcessGroup& world) { check_all_collectives(world, 1'100'003); });
}

TEST_CASE("all ranks get the same bits, and get them again in another run") {
  const auto sums = [](std::int64_t count) {
    std::vector<Tensor> all(7);
    on_hosts({0, 1, 1, 3, 4, 5, 0}, [&](ProcessGroup& world) {
      manual_seed(world.rank());
      all[world.rank()] = randn({count});
      world.all_reduce(all[world.rank()]);
    });
    return all;
  };
  for (const std::int64_t count : {1000, 100'000}) {
    const Tensor first = sums(count)[0];
    for (const Tensor& again : sums(count)) CHECK(equal(again, first));
  }
}

TEST_CASE("a mismatch on any host is shown to all, and changes nothing") {
  for (const int odd_one : {0, 1, 4}) {
    on_hosts({0, 0, 2, 3, 3}, [&](ProcessGroup& world) {
      for (const std::int64_t count : {5, 100'000}) {
        const Tensor data = ones({world.rank() == odd_one ? count : 4});
        CHECK_ERROR(world.all_reduce(data),
                    "rank " + std::to_string(odd_one) + ": all_reduce(Sum)");
        CHECK(data.mean().item() == 1);
      }
      CHECK_ERROR(world.rank() == odd_one ? world.barrier() : world.all_reduce(ones({1})),
                  "disagree");
      CHECK(world.sum(1) == 5);
    });
  }
}

TEST_CASE("a host sends the fewest bytes for a large tensor, and few messages for a small one") {
  constexpr std::int64_t kLarge = 1 << 18;
  for (const auto& [hosts, ranks_each] : {std::pair{2, 1}, {3, 2}, {8, 8}, {24, 1}}) {
    CAPTURE(hosts);
    const std::vector<int> layout = equal_hosts(hosts, ranks_each);
    const auto traffic_of = [&](std::int64_t bytes) {
      return on_hosts(layout, [&](ProcessGroup& world) { world.all_reduce(ones({bytes / 4})); });
    };
    const std::vector<Wire::Sent> large = traffic_of(kLarge);
    const std::vector<Wire::Sent> small = traffic_of(4);
    const double ideal = 2.0 * (hosts - 1) / hosts * kLarge;
    for (int rank = 0; rank < std::ssize(layout); ++rank) {
      const bool leads = layout[rank] == rank;
      CHECK(large[rank].bytes == doctest::Approx(leads ? ideal : 0).epsilon(0.02));
      CHECK(small[rank].messages <= (leads ? std::bit_width(hosts - 1U) : 0));
      CHECK(small[rank].bytes == 28 * small[rank].messages);
    }
  }
}
