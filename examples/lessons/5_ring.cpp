// All-reduce from send and recv: through one root, then round a ring

#include <cmath>
#include <string>

#include "lesson.hpp"

using namespace lesson;

constexpr int kRanks = 4;  // Any number up to 6 works. It must divide kElements.
constexpr int kElements = 1500;

/// One rank's tensor, and the bytes that it has sent and received. Rank r starts with 10^r in each
/// element, so the digits of a sum show which ranks it includes.
struct Node {
  dist::ProcessGroup world;
  Tensor data = ones({kElements}) * std::pow(10, world.rank());
  std::vector<Tensor> chunks = data.chunk(kRanks);
  std::int64_t sent = 0, received = 0;

  dist::Work send(const Tensor& tensor, int to) {
    sent += 4 * tensor.numel();
    return world.send_async(tensor, to);
  }
  Tensor receive(const Tensor& like, int from) {
    received += 4 * like.numel();
    Tensor arrived = zeros_like(like);
    world.recv(arrived, from);
    return arrived;
  }
  /// Prints one number from each chunk of each rank. Every rank must call it. Its traffic is not
  /// counted.
  void show(const std::string& hop) const {
    const Tensor firsts = data.view({1, kRanks, -1}).select(2, 0);
    std::string held = "holds";  // A trace gets the numbers too, for the picture in the manual.
    for (const int value : firsts.to_vector<int>()) held += " " + std::to_string(value);
    const TraceScope traced(held);
    const Tensor all = world.all_gather(firsts);
    if (world.rank() != 0) return;
    std::printf("%-12s", hop.c_str());
    for (int at = 0; const float value : all.to_vector<float>()) {
      std::printf("%s %0*.0f", at++ % kRanks == 0 ? " |" : "", kRanks, value);
    }
    std::printf("\n");
  }
};

void through_root(Node& node) {
  const int rank = node.world.rank();
  for (int peer = 1; peer < kRanks; ++peer) {
    if (rank == peer) node.send(node.data, 0).wait();
    if (rank == 0) node.data += node.receive(node.data, peer);
    node.show("add  " + std::to_string(peer) + " -> 0");
  }
  for (int peer = 1; peer < kRanks; ++peer) {
    if (rank == 0) node.send(node.data, peer).wait();
    if (rank == peer) node.data.copy_(node.receive(node.data, 0));
    node.show("copy 0 -> " + std::to_string(peer));
  }
}

void round_a_ring(Node& node) {
  const int rank = node.world.rank();
  const auto wrap = [](int index) { return (index + 2 * kRanks) % kRanks; };
  for (int hop = 0; hop < 2 * (kRanks - 1); ++hop) {
    // If every rank waited for its send before it received, the ring could deadlock.
    const dist::Work sending = node.send(node.chunks[wrap(rank - hop)], wrap(rank + 1));
    const Tensor& chunk = node.chunks[wrap(rank - hop - 1)];
    const Tensor arrived = node.receive(chunk, wrap(rank - 1));
    chunk.copy_(hop < kRanks - 1 ? chunk + arrived : arrived);
    sending.wait();
    node.show(hop < kRanks - 1 ? "add  to next" : "copy to next");
  }
}

/// Runs `all_reduce` on all ranks and checks its result. Returns the bytes that each rank sent.
Tensor watch(const char* title, void (*all_reduce)(Node&)) {
  std::printf("\n%s. A line is a hop, a column a rank, and a number a chunk.\n", title);
  Tensor sent;
  dist::spawn(kRanks, [&](dist::ProcessGroup& world) {
    const TraceScope traced(title);
    Node node{world};
    const Tensor expected = world.all_reduce_async(node.data.clone()).wait();
    node.show("start");
    all_reduce(node);
    const bool differs = world.any(!equal(node.data, expected));
    const Tensor bytes = world.all_gather(tensor({node.sent, node.received}, {1, 2}));
    if (world.rank() != 0) return;
    for (int r = 0; r < kRanks; ++r) {
      std::printf("rank %d: %5.0f bytes out, %5.0f in\n", r, bytes[r][0].item(),
                  bytes[r][1].item());
    }
    claim(!differs, "every rank ends with what the library's all_reduce gives");
    sent = bytes.select(1, 0);
  });
  return sent;
}

int main() {
  const Tensor root = watch("Through one root", through_root);
  const Tensor ring = watch("Round a ring", round_a_ring);
  claim(root[0].item() == (kRanks - 1) * 4 * kElements, "the root sends the tensor N - 1 times");
  claim(ring.max().item() < 2 * 4 * kElements, "in the ring, no rank sends it even twice");
  claim(equal(root.sum(), ring.sum()), "the traffic is the same in all: the ring only spreads it");
  return exit_code;
}
