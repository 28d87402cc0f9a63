#include <bit>

#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/net/leaders.hpp>

namespace lockstep::detail::net {
namespace {

/// Longer messages are split, because MPI counts their bytes in an int.
constexpr std::int64_t kMaxMessageBytes = 1 << 30;
/// A ring or a chain passes on this many bytes in one step. They then stay in the cache between
/// their arrival and their addition.
constexpr std::int64_t kSegmentBytes = 256 << 10;
/// Small data fits into this with any header that `merge_by_doubling` is given.
constexpr std::int64_t kMergeRoom = kSmallBytes + 64;
/// Blocks start at multiples of this, so that no element is split.
constexpr std::int64_t kBlockAlignment = 64;

/// Returns the bytes from the start of `first` to the end of `last`.
Bytes joined(Bytes first, Bytes last) { return {first.data(), last.data() + last.size()}; }

}  // namespace

void Link::transfer(const CollectiveDesc& desc, const std::vector<Array>& owners,
                    std::initializer_list<Message> sends,
                    std::initializer_list<Message> receives) const {
  const std::unique_ptr<Messages> messages = network.messages(owners);
  bool is_large = false;
  for (const auto& [rank, bytes] : receives) {
    is_large = is_large || std::ssize(bytes) > kMergeRoom;
    for (std::int64_t start = 0; start < std::ssize(bytes); start += kMaxMessageBytes)
      messages->receive(rank, tag, chunk_at(bytes, start, kMaxMessageBytes));
  }
  for (const auto& [rank, bytes] : sends) {
    for (std::int64_t start = 0; start < std::ssize(bytes); start += kMaxMessageBytes)
      messages->send(rank, tag, chunk_at(bytes, start, kMaxMessageBytes));
  }
  waiter.wait_polling(
      desc, is_large, [&] { return messages->are_done(); }, [&] { return messages->missing(); });
}

Bytes Leaders::inbox(std::int64_t bytes) {
  if (!inbox_.defined() || inbox_.bytes() < bytes) inbox_ = new_bytes(bytes);
  return inbox_.host_bytes().first(bytes);
}

// In step k, each host swaps its data with the host whose number differs in bit k. That needs a
// power of two of hosts. So each host beyond those first gives its data to a partner among them,
// and gets the result from it at the end.
void Leaders::merge_by_doubling(const CollectiveDesc& desc, const Array& owner, Bytes data,
                                const Merge& merge) {
  const Bytes theirs = inbox(std::max(kMergeRoom, std::ssize(data)));
  const std::vector<Array> owners{owner, inbox_};
  const auto doubling = static_cast<int>(std::bit_floor(job_ranks_.size()));
  if (own_ >= doubling) {
    link_.transfer(desc, owners, {with(own_ - doubling, data)}, {with(own_ - doubling, theirs)});
    std::ranges::copy(theirs.first(data.size()), data.begin());
    return;
  }
  const int extra = own_ + doubling;
  if (extra < size()) {
    link_.transfer(desc, owners, {}, {with(extra, theirs)});
    merge(data.data(), theirs.data(), data);
  }
  for (int bit = 1; bit < doubling; bit *= 2) {
    const int partner = own_ ^ bit;
    link_.transfer(desc, owners, {with(partner, data)}, {with(partner, theirs)});
    if (own_ < partner) {
      merge(data.data(), theirs.data(), data);
    } else {
      merge(theirs.data(), data.data(), data);
    }
  }
  if (extra < size()) link_.transfer(desc, owners, {with(extra, data)}, {});
}

void Leaders::all_reduce(const CollectiveDesc& desc, dist::ReduceOp op, const Array& owner,
                         Bytes data) {
  if (data.empty()) return;
  // Between two hosts, doubling sends no more bytes than a ring does, and takes half the steps.
  if (std::ssize(data) <= (size() == 2 ? kSegmentBytes : kSmallBytes)) {
    return merge_by_doubling(desc, owner, data, [&](auto* left, auto* right, Bytes out) {
      combine(op, desc.dtype, std::array{left, right}, out);
    });
  }
  for (std::int64_t start = 0; start < std::ssize(data); start += kSegmentBytes * size()) {
    const Chunks blocks =
        equal_chunks(chunk_at(data, start, kSegmentBytes * size()), size(), kBlockAlignment);
    ring_reduce_scatter(desc, op, owner, blocks);
    ring_all_gather(desc, owner, blocks);
  }
}

void Leaders::reduce_scatter(const CollectiveDesc& desc, dist::ReduceOp op, const Array& owner,
                             const Chunks& blocks) {
  const Bytes all = joined(blocks.front(), blocks.back());
  if (std::ssize(all) <= kSmallBytes) return all_reduce(desc, op, owner, all);
  ring_reduce_scatter(desc, op, owner, blocks);
}

// A block starts at the host after the one that it belongs to. Each host adds its own values and
// passes the block on, so it is complete when it comes home.
void Leaders::ring_reduce_scatter(const CollectiveDesc& desc, dist::ReduceOp op, const Array& owner,
                                  const Chunks& blocks) {
  const Bytes room = inbox(longest_of(blocks));
  for (int step = 1; step < size(); ++step) {
    const Bytes block = blocks[ahead(-step - 1)];
    link_.transfer(desc, {owner, inbox_}, {with(ahead(1), blocks[ahead(-step)])},
                   {with(ahead(-1), room.first(block.size()))});
    combine(op, desc.dtype, std::array<const std::byte*, 2>{room.data(), block.data()}, block);
  }
}

void Leaders::ring_all_gather(const CollectiveDesc& desc, const Array& owner,
                              const Chunks& blocks) const {
  for (int step = 0; step + 1 < size(); ++step) {
    link_.transfer(desc, {owner}, {with(ahead(1), blocks[ahead(-step)])},
                   {with(ahead(-1), blocks[ahead(-step - 1)])});
  }
}

// Small data takes Bruck's algorithm. A host that has its own block and the next `known` - 1 gets
// as many again from the host that is `known` ahead.
void Leaders::all_gather(const CollectiveDesc& desc, const Array& owner,
                         const Chunks& blocks) const {
  if (std::ssize(joined(blocks.front(), blocks.back())) > kSmallBytes)
    return ring_all_gather(desc, owner, blocks);
  // Returns `count` blocks from `first` on. They are in two pieces if they pass the last host.
  const auto pieces = [&](int first, int count) {
    const int wrapped = std::max(0, first + count - size());
    return std::array{joined(blocks[first], blocks[first + count - wrapped - 1]),
                      wrapped > 0 ? joined(blocks[0], blocks[wrapped - 1]) : Bytes()};
  };
  for (int known = 1; known < size(); known *= 2) {
    const int count = std::min(known, size() - known);
    const auto out = pieces(own_, count);
    const auto in = pieces(ahead(known), count);
    link_.transfer(desc, {owner}, {with(ahead(-known), out[0]), with(ahead(-known), out[1])},
                   {with(ahead(known), in[0]), with(ahead(known), in[1])});
  }
}

void Leaders::broadcast(const CollectiveDesc& desc, int root, const Array& owner,
                        Bytes data) const {
  const int distance = ahead(-root);
  if (std::ssize(data) <= kSmallBytes) {
    // In a binomial tree, the hosts that have the data double in number with each step.
    for (int known = 1; known < size(); known *= 2) {
      if (distance < known && distance + known < size())
        link_.transfer(desc, {owner}, {with(ahead(known), data)}, {});
      if (distance >= known && distance < 2 * known)
        link_.transfer(desc, {owner}, {}, {with(ahead(-known), data)});
    }
    return;
  }
  // In a chain, each host passes one segment on while it receives the next.
  Bytes last;
  for (std::int64_t start = 0; start == 0 || !last.empty(); start += kSegmentBytes) {
    const Bytes next = chunk_at(data, start, kSegmentBytes);
    link_.transfer(desc, {owner}, {with(ahead(1), distance + 1 < size() ? last : Bytes())},
                   {with(ahead(-1), distance > 0 ? next : Bytes())});
    last = next;
  }
}

}  // namespace lockstep::detail::net
