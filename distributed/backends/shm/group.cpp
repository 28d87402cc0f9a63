#include <utility>

#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/shm/group.hpp>

namespace lockstep::detail::shm {
namespace {

constexpr std::int64_t kOutbox = Rounds::kOutboxBytes;

std::int64_t group_bytes(int size) {
  return os::SharedMemory::aligned(Rounds::bytes_for(size)) +
         os::SharedMemory::aligned(Pipes::bytes_for(size));
}

/// Reserves the memory of a group of `size` ranks, beyond the range of the job's first group.
std::int64_t reserve_group(JobStore& job, int size) {
  return group_bytes(job.size()) + job.reserve(group_bytes(size));
}

void copy_out(const std::byte* from, Bytes to) {
  if (from != to.data()) std::copy_n(from, to.size(), to.data());
}
void copy_in(ConstBytes from, std::byte* to) { copy_out(from.data(), {to, from.size()}); }

/// Returns where in a mailbox a chunk of an all-reduce goes. A tiny chunk goes into the cache line
/// that the other ranks read anyway.
template <class Mailbox>
auto* chunk_address(Bytes chunk, Mailbox& box) {
  return chunk.size() <= box.inline_bytes.size() ? box.inline_bytes.data() : box.bytes.data();
}

/// Puts a chunk of an all-reduce into this rank's outbox for the next round.
void stage_chunk(Bytes chunk, const Rounds& rounds) {
  copy_in(chunk, chunk_address(chunk, rounds.outbox()));
}

}  // namespace

Group::Group(const Waiter& waiter, const GroupMembers& group)
    : Group(waiter, group,
            group.size() == 1 && waiter.job->size() > 1 ? reserve_group(*waiter.job, 1)
                                                        : waiter.job->first_offset()) {}

Group::Group(Waiter waiter, GroupMembers group, std::int64_t offset)
    : members(std::move(group)),
      waiter_(std::move(waiter)),
      offset_(offset),
      pipes_(waiter_, members, offset + os::SharedMemory::aligned(Rounds::bytes_for(size_))) {}

Group::~Group() {
  if (rounds_.leave()) waiter_.job->memory().discard(offset_, group_bytes(size_));
}

std::unique_ptr<Group> Group::split(const CollectiveDesc& desc, const std::vector<int>& ranks) {
  // The new group's rank 0 reserves its memory.
  const GroupMembers group = members.subset(ranks);
  std::vector<std::int64_t> offsets(size_);
  if (group.rank == 0) offsets[rank_] = reserve_group(*waiter_.job, group.size());
  const Chunks parts = equal_chunks(std::as_writable_bytes(std::span(offsets)), size_);
  all_gather(desc, parts[rank_], parts);
  return std::make_unique<Group>(waiter_, group, offsets[ranks[0]]);
}

// Descriptions.

std::span<const CollectiveDesc> Group::exchange(const CollectiveDesc& desc) {
  post_and_wait(desc, kNoDigest);
  return read_descs();
}

/// The first chunk of the data travels in the same round as the description. If all digests are
/// equal, no rank reads the others' descriptions. So an all-reduce of a few bytes moves one cache
/// line in each direction.
std::span<const CollectiveDesc> Group::exchange_for_all_reduce(const CollectiveDesc& desc,
                                                               Bytes data) {
  if (size_ > 1) stage_chunk(chunk_at(data, 0, kOutbox), rounds_);
  const std::uint64_t digest = digest_of(desc);
  post_and_wait(desc, digest);
  has_first_chunk_ = true;
  for (int r = 0; r < size_; ++r) {
    if (r != rank_ && (digest == kNoDigest || rounds_.from(r).digest != digest))
      return read_descs();
  }
  return {};
}

void Group::post_and_wait(const CollectiveDesc& desc, std::uint64_t digest) {
  has_first_chunk_ = false;
  rounds_.post(desc);
  rounds_.outbox().digest = digest;
  rounds_.barrier(desc);
}

std::span<const CollectiveDesc> Group::read_descs() {
  for (int r = 0; r < size_; ++r) descs_[r] = rounds_.desc_from(r);
  return descs_;
}

// Data.

/// Combines this rank's `own` input with the other ranks' inputs, which `find` locates in their
/// mailboxes, and writes the result to `out`. `combine` may overwrite only its first two inputs.
/// So if `own` is `out`, a later rank reads the copy in its own mailbox instead.
template <class Find>
void Group::reduce(dist::ReduceOp op, DType dtype, Bytes own, Bytes out, const Find& find) {
  if (out.empty()) return;
  for (int r = 0; r < size_; ++r) inputs_[r] = find(rounds_.from(r));
  if (rank_ < 2 || own.data() != out.data()) inputs_[rank_] = own.data();
  combine(op, dtype, inputs_, out);
}

void Group::all_reduce(const CollectiveDesc& desc, dist::ReduceOp op, Bytes data) {
  if (size_ == 1) return;
  for (std::int64_t start = 0; start < std::ssize(data); start += kOutbox) {
    const Bytes chunk = chunk_at(data, start, kOutbox);
    if (!std::exchange(has_first_chunk_, false)) {
      stage_chunk(chunk, rounds_);
      rounds_.barrier(desc);
    }
    if (size_ > 2 && std::ssize(data) > kSmallAllReduceBytes)
      return reduce_by_slices(desc, op, data);
    reduce(op, desc.dtype, chunk, chunk, [&](auto& box) { return chunk_address(chunk, box); });
  }
}

/// An all-reduce as a reduce-scatter and an all-gather. Each rank reduces one slice of a chunk,
/// and then all collect the slices, so a rank's work does not grow with the number of ranks. Each
/// round carries both the results of one chunk and the inputs of the next. The inputs of the first
/// chunk are already in the mailboxes.
void Group::reduce_by_slices(const CollectiveDesc& desc, dist::ReduceOp op, Bytes all) {
  const std::int64_t slice = std::min(kOutbox / size_ / 64, std::ssize(all) / size_ / 64 + 1) * 64;
  for (std::int64_t start = 0; start < std::ssize(all); start += slice * size_) {
    const Bytes own = chunk_at(all, start + rank_ * slice, slice);
    reduce(op, desc.dtype, own, {outbox() + rank_ * slice, own.size()},
           [&](auto& box) { return box.bytes.data() + rank_ * slice; });
    for (int r = 0; r < size_; ++r) {
      if (r != rank_)
        copy_in(chunk_at(all, start + (size_ + r) * slice, slice), outbox() + r * slice);
    }
    rounds_.barrier(desc);
    for (int r = 0; r < size_; ++r)
      copy_out(from(r) + r * slice, chunk_at(all, start + r * slice, slice));
  }
}

void Group::broadcast(const CollectiveDesc& desc, int root, Bytes data) {
  if (size_ == 1) return;
  for (std::int64_t start = 0; start < std::ssize(data); start += kOutbox) {
    const Bytes chunk = chunk_at(data, start, kOutbox);
    if (rank_ == root) copy_in(chunk, outbox());
    rounds_.barrier(desc);
    if (rank_ != root) copy_out(from(root), chunk);
  }
}

void Group::all_gather(const CollectiveDesc& desc, ConstBytes own, const Chunks& parts) {
  copy_out(own.data(), parts[rank_]);
  if (size_ == 1) return;
  for (std::int64_t start = 0; start < longest_of(parts); start += kOutbox) {
    copy_in(chunk_at(parts[rank_], start, kOutbox), outbox());
    rounds_.barrier(desc);
    for (int r = 0; r < size_; ++r) {
      if (r != rank_) copy_out(from(r), chunk_at(parts[r], start, kOutbox));
    }
  }
}

void Group::reduce_scatter(const CollectiveDesc& desc, const Chunks& parts, Bytes out) {
  if (size_ == 1) return copy_in(parts[0], out.data());
  // An outbox holds one slice for each rank. In a group of two, it holds only the other rank's.
  const std::int64_t slice = size_ == 2 ? kOutbox : kOutbox / size_ / 64 * 64;
  const std::int64_t pitch = size_ == 2 ? 0 : slice;
  for (std::int64_t start = 0; start < longest_of(parts); start += slice) {
    for (int r = 0; r < size_; ++r) {
      if (size_ > 2 || r != rank_) copy_in(chunk_at(parts[r], start, slice), outbox() + r * pitch);
    }
    rounds_.barrier(desc);
    reduce(desc.reduction, desc.dtype, chunk_at(parts[rank_], start, slice),
           chunk_at(out, start, slice),
           [&](auto& box) { return box.bytes.data() + rank_ * pitch; });
  }
}

}  // namespace lockstep::detail::shm
