#include <cstring>
#include <map>
#include <utility>

#include <lockstep/core/hash.hpp>
#include <lockstep/distributed/backends/combine.hpp>
#include <lockstep/distributed/backends/net/hierarchy.hpp>

namespace lockstep::detail::net {
namespace {

/// An all-gather or a reduce-scatter moves this many bytes of the whole array at a time.
constexpr std::int64_t kStageBytes = 8 << 20;

/// Stands for the descriptions of any number of ranks, so its size does not grow with the job. The
/// whole descriptions have to travel only if `differ` is set.
struct Fingerprint {
  Fingerprint() = default;
  Fingerprint(CollectiveDesc desc, int rank) {
    if (desc.batch) {
      const BatchId& id = desc.batch->id;
      batch = mix(id.seed, id.shuffled ? 1 : 0);
      for (const std::int64_t number : {id.epoch, id.index, id.epoch_samples, id.global_batch_size})
        batch = mix(batch, number) | 1;
      // If each rank has the share with its own number, no two have the same samples.
      differ = desc.batch->rank != rank ? 1 : 0;
      desc.batch.reset();
    }
    call = mix(digest_of(desc), desc.payload);
  }
  explicit Fingerprint(const std::byte* bytes) { std::memcpy(this, bytes, sizeof(*this)); }

  void add(const Fingerprint& other) {
    if (batch == 0) batch = other.batch;
    if (other.differ != 0 || other.call != call || (other.batch != 0 && other.batch != batch))
      differ = 1;
  }
  void write(Bytes out) const { std::memcpy(out.data(), this, sizeof(*this)); }

  std::uint64_t call = 0;
  std::uint64_t batch = 0;  ///< It is 0 if none of the ranks has a batch.
  std::uint64_t differ = 0;
};

/// An average is a sum until the last stage, which divides it by the number of all ranks.
dist::ReduceOp stage_op(const CollectiveDesc& desc) {
  return desc.reduction == dist::ReduceOp::Avg ? dist::ReduceOp::Sum : desc.reduction;
}

}  // namespace

Placement::Placement(const GroupMembers& members, const std::vector<int>& job_hosts) {
  std::map<int, int> numbers;
  for (int rank = 0; rank < members.size(); ++rank) {
    const auto [entry, is_new] =
        numbers.try_emplace(job_hosts[members.job_ranks[rank]], static_cast<int>(ranks_on.size()));
    if (is_new) ranks_on.emplace_back();
    host_of.push_back(entry->second);
    local_rank_of.push_back(static_cast<int>(ranks_on[entry->second].size()));
    ranks_on[entry->second].push_back(rank);
  }
}

Hierarchy::Hierarchy(const GroupMembers& members, Placement where,
                     std::unique_ptr<shm::Group> local, Link link)
    : rank_(members.rank),
      placement_(std::move(where)),
      local_(std::move(local)),
      packet_(new_bytes(sizeof(Fingerprint) + kSmallBytes)) {
  if (placement_.local_rank_of[rank_] != 0) return;
  std::vector<int> leaders;
  leaders.reserve(placement_.ranks_on.size());
  for (const std::vector<int>& ranks : placement_.ranks_on)
    leaders.push_back(members.job_ranks[ranks[0]]);
  leaders_.emplace(link, std::move(leaders), host_);
}

bool Hierarchy::agree(const CollectiveDesc& desc, Bytes data) {
  const Fingerprint own(desc, rank_);
  std::vector<Fingerprint> local(local_->members.size());
  local_->all_gather(
      desc, std::as_bytes(std::span(&own, 1)),
      equal_chunks(std::as_writable_bytes(std::span(local)), local_->members.size()));
  Fingerprint host = own;
  for (const Fingerprint& other : local) host.add(other);
  if (host.differ != 0) data = {};  // The other ranks' data may have another size.

  const Bytes packet = packet_.host_bytes().first(sizeof(Fingerprint) + data.size());
  const Bytes values = packet.subspan(sizeof(Fingerprint));
  host.write(packet);
  std::ranges::copy(data, values.begin());
  local_->all_reduce(desc, stage_op(desc), values);
  const auto merge = [&](const std::byte* left, const std::byte* right, Bytes out) {
    Fingerprint both(left);
    both.add(Fingerprint(right));
    both.write(out);
    if (both.differ != 0 || values.empty()) return;
    combine(stage_op(desc), desc.dtype, std::array{left + sizeof(both), right + sizeof(both)},
            values);
  };
  if (leaders_) leaders_->merge_by_doubling(desc, packet_, packet, merge);
  local_->broadcast(desc, 0, packet);

  const bool is_agreed = Fingerprint(packet.data()).differ == 0;
  reduced_ = is_agreed ? values : Bytes();
  return is_agreed;
}

void Hierarchy::finish_reduction(const CollectiveDesc& desc, Bytes result) const {
  if (desc.reduction == dist::ReduceOp::Avg)
    divide_sums(desc.dtype, result, std::ssize(placement_.host_of));
}

void Hierarchy::all_reduce(const CollectiveDesc& desc, const Array& data) {
  const Bytes all = data.host_bytes();
  if (!reduced_.empty()) {
    std::ranges::copy(std::exchange(reduced_, {}), all.begin());
  } else {
    local_->all_reduce(desc, stage_op(desc), all);
    if (leaders_) leaders_->all_reduce(desc, stage_op(desc), data, all);
    local_->broadcast(desc, 0, all);
  }
  finish_reduction(desc, all);
}

void Hierarchy::broadcast(const CollectiveDesc& desc, const Array& data) {
  const int root = desc.peer;
  if (is_local(root)) local_->broadcast(desc, placement_.local_rank_of[root], data.host_bytes());
  if (leaders_) leaders_->broadcast(desc, placement_.host_of[root], data, data.host_bytes());
  if (!is_local(root)) local_->broadcast(desc, 0, data.host_bytes());
}

/// Room for one slice of every rank's part. A host's slices lie together and form one block,
/// however the launcher has spread the ranks over the hosts.
struct Hierarchy::Stage {
  Array memory;
  Chunks of_rank;
  Chunks of_host;
};

std::int64_t Hierarchy::slice() const {
  return kStageBytes / std::ssize(placement_.host_of) / 64 * 64;
}

/// Returns the stage for the slices of `parts` that begin at `start`.
Hierarchy::Stage Hierarchy::stage_for(const Chunks& parts, std::int64_t start) const {
  std::int64_t bytes = 0;
  for (const Bytes part : parts) bytes += std::ssize(chunk_at(part, start, slice()));
  Stage stage{new_bytes(bytes), Chunks(parts.size()), {}};
  std::byte* next = stage.memory.host_bytes().data();
  for (const std::vector<int>& ranks : placement_.ranks_on) {
    std::byte* block = next;
    for (const int rank : ranks) {
      stage.of_rank[rank] = {next, chunk_at(parts[rank], start, slice()).size()};
      next += stage.of_rank[rank].size();
    }
    stage.of_host.emplace_back(block, next);
  }
  return stage;
}

void Hierarchy::all_gather(const CollectiveDesc& desc, ConstBytes own, const Chunks& parts) {
  for (std::int64_t start = 0; start < longest_of(parts); start += slice()) {
    const Stage stage = stage_for(parts, start);
    Chunks local;
    for (const int rank : placement_.ranks_on[host_]) local.push_back(stage.of_rank[rank]);
    const std::size_t length = stage.of_rank[rank_].size();
    local_->all_gather(desc, length > 0 ? own.subspan(start, length) : ConstBytes(), local);
    if (leaders_) leaders_->all_gather(desc, stage.memory, stage.of_host);
    local_->broadcast(desc, 0, stage.memory.host_bytes());
    for (std::size_t rank = 0; rank < parts.size(); ++rank)
      std::ranges::copy(stage.of_rank[rank], chunk_at(parts[rank], start, slice()).begin());
  }
}

void Hierarchy::reduce_scatter(const CollectiveDesc& desc, const Chunks& parts, Bytes out) {
  for (std::int64_t start = 0; start < longest_of(parts); start += slice()) {
    const Stage stage = stage_for(parts, start);
    for (std::size_t rank = 0; rank < parts.size(); ++rank)
      std::ranges::copy(chunk_at(parts[rank], start, slice()), stage.of_rank[rank].begin());
    local_->all_reduce(desc, stage_op(desc), stage.memory.host_bytes());
    if (leaders_) leaders_->reduce_scatter(desc, stage_op(desc), stage.memory, stage.of_host);
    local_->broadcast(desc, 0, stage.of_host[host_]);
    std::ranges::copy(stage.of_rank[rank_], chunk_at(out, start, slice()).begin());
  }
  finish_reduction(desc, out);
}

}  // namespace lockstep::detail::net
