#include <algorithm>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>

namespace lockstep::detail {
namespace {

using Kind = CollectiveDesc::Kind;

/// Returns true if two ranks describe the same collective. The inputs of an all-gather may differ
/// in their number of rows.
bool descs_match(const CollectiveDesc& a, const CollectiveDesc& b) {
  const bool same_shape = a.kind == Kind::AllGather && b.kind == Kind::AllGather
                              ? remove_dim(a.shape, 0) == remove_dim(b.shape, 0)
                              : a.shape == b.shape;
  return same_shape && a.kind == b.kind && a.reduction == b.reduction && a.dtype == b.dtype &&
         a.device.type() == b.device.type() && a.peer == b.peer && a.tag == b.tag;
}

std::string describe_batch(const CollectiveDesc& desc) {
  if (!desc.batch) return "no loader's batch";
  const BatchId& id = desc.batch->id;
  return message("batch {} of epoch {} ({} samples in global batches of {}, {})", id.index,
                 id.epoch, id.epoch_samples, id.global_batch_size,
                 id.shuffled ? message("seed {}", id.seed) : "not shuffled");
}

/// Returns the table of what `describe` says about each rank's collective.
std::string describe_all(std::span<const CollectiveDesc> descs,
                         std::string (*describe)(const CollectiveDesc&)) {
  std::map<int, std::string> texts;
  for (int rank = 0; rank < std::ssize(descs); ++rank) texts[rank] = describe(descs[rank]);
  return table_by_rank(texts);
}

}  // namespace

CollectiveDesc::CollectiveDesc(Kind kind, const Array& data, std::string_view purpose)
    : kind(kind) {
  if (data.defined()) {
    dtype = data.dtype();
    device = data.device();
    shape = data.shape();
  }
  // If the text is too long, keep its end, which for a path is the file's name.
  purpose.remove_prefix(purpose.size() - std::min(purpose.size(), origin.size() - 1));
  std::ranges::copy(purpose, origin.begin());
}

CollectiveDesc::CollectiveDesc(Kind kind, const Array& data, const std::source_location& where)
    : CollectiveDesc(kind, data, where.file_name()) {
  line = where.line();
}

const char* name_of(Kind kind) {
  static constexpr std::array kNames{"all_reduce",     "broadcast", "all_gather",
                                     "reduce_scatter", "barrier",   "split",
                                     "send",           "recv",      "step"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_string(const CollectiveDesc& desc) {
  constexpr std::array kReductions{"Sum", "Avg", "Min", "Max", "Product"};
  std::string text = name_of(desc.kind);
  if (desc.kind == Kind::AllReduce || desc.kind == Kind::ReduceScatter) {
    text += message("({})", kReductions.at(static_cast<std::size_t>(desc.reduction)));
  }
  if (desc.kind == Kind::Broadcast) text += message("(root {})", desc.peer);
  if (desc.kind == Kind::Send) text += message("(to rank {})", desc.peer);
  if (desc.kind == Kind::Recv) text += message("(from rank {})", desc.peer);
  if (desc.kind != Kind::Barrier && desc.kind != Kind::Split && desc.kind != Kind::Step) {
    text += message(" of {} {}{}", desc.dtype, desc.shape, desc.device.is_cpu() ? "" : " on cuda");
  }
  const char* origin = desc.origin.data();
  return text +
         (desc.line != 0 ? message(" at {}:{}", origin, desc.line) : message(" for {}", origin));
}

std::string list_ranks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += message("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (last > first) text += message("-{}", ranks[last]);
  }
  return text;
}

std::string table_by_rank(const std::map<int, std::string>& texts) {
  std::map<std::string, std::vector<int>> ranks_by_text;
  for (const auto& [rank, text] : texts) ranks_by_text[text].push_back(rank);
  std::string lines;
  for (const auto& [rank, text] : texts) {
    const std::vector<int>& ranks = ranks_by_text[text];
    if (rank == ranks[0]) lines += message("\n  {}: {}", list_ranks(ranks), text);
  }
  return lines;
}

std::uint64_t digest_of(const CollectiveDesc& desc) {
  if (desc.batch) return kNoDigest;
  auto settings = static_cast<std::uint64_t>(desc.peer);
  for (const auto field :
       {static_cast<std::uint8_t>(desc.kind), static_cast<std::uint8_t>(desc.reduction),
        static_cast<std::uint8_t>(desc.dtype), static_cast<std::uint8_t>(desc.device.type())})
    settings = settings << 8 | field;
  std::uint64_t digest = mix(mix(0, desc.tag), settings);
  for (const std::int64_t size : desc.shape) digest = mix(digest, size);
  return digest;
}

void require_agreement(std::span<const CollectiveDesc> descs) {
  const CollectiveDesc* with_batch = nullptr;
  bool same_batch = true;
  for (const CollectiveDesc& desc : descs) {
    if (!descs_match(desc, descs[0])) {
      const bool in_ddp = desc.tag != 0 && descs[0].tag != 0 && desc.kind != Kind::Step &&
                          descs[0].kind != Kind::Step;
      throw dist::CollectiveError(
          message("[ProcessGroup] the ranks disagree on collective {}; {}:{}", desc.number,
                  in_ddp ? "all must freeze the same parameters, and run the same backward passes"
                         : "all must make the same calls in the same order",
                  describe_all(descs, to_string)));
    }
    if (!desc.batch) continue;
    if (with_batch == nullptr) with_batch = &desc;
    same_batch = same_batch && desc.batch->id == with_batch->batch->id;
    if (&desc != with_batch && desc.batch->rank == with_batch->batch->rank) {
      throw dist::CollectiveError(
          message("[DistributedDataParallel] several ranks train on the same samples, because "
                  "their samplers were all given rank {}; give each its own rank",
                  desc.batch->rank));
    }
  }
  if (!same_batch) {
    throw dist::CollectiveError(
        "[DistributedDataParallel] the ranks are not on the same batch; give their samplers and "
        "loaders the same settings, and call backward({}, 0) instead of skipping a batch:" +
        describe_all(descs, describe_batch));
  }
}

}  // namespace lockstep::detail
