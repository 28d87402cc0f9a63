#include <algorithm>
#include <map>
#include <utility>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/batch_check.hpp>
#include <lockstep/distributed/ddp/gather_structs.hpp>
#include <lockstep/distributed/ddp/seed_check.hpp>

namespace lockstep::detail {
namespace {

using OpenFrames = std::vector<std::shared_ptr<const BatchFrame>>;

[[noreturn]] void refuse_step(const std::string& problem) {
  throw dist::CollectiveError("[DistributedDataParallel] " + problem);
}

/// One open batch of one rank.
struct BatchReport {
  int rank;
  bool is_scope;
  BatchRecord batch;
  std::uint64_t subset, order;
  /// Set if the rank trains on this batch, and its sampler is not for the wrapper's ranks.
  bool is_foreign;
  std::uint64_t samples;  ///< A hash of some samples, or 0 if they need not be compared.
};

bool batches_need_check(const OpenFrames& frames, int ranks) {
  const auto is_unusual = [&](const auto& frame) {
    const EpochDigests* digests = frame->digests.get();
    if (digests == nullptr) return frame->is_chosen_block;
    return !digests->is_compared && (frames.size() > 1 || digests->subset != 0 ||
                                     digests->order != 0 || frame->batch->replicas != ranks);
  };
  // With several loaders and no scope, the gradient buckets carry no batch's id.
  return (frames.size() > 1 && frames.back()->source != BatchSource::Scope) ||
         std::ranges::any_of(frames, is_unusual);
}

std::vector<BatchReport> report_batches(const OpenFrames& frames, bool slices_batch,
                                        const dist::ProcessGroup& world) {
  const bool has_scope = !frames.empty() && frames.back()->source == BatchSource::Scope;
  const bool has_shared = std::ranges::any_of(
      frames, [&](const auto& frame) { return frame->batch->replicas == world.size(); });
  std::vector<BatchReport> reports;
  for (const auto& frame : frames) {
    const BatchRecord& batch = *frame->batch;
    BatchReport& report = reports.emplace_back(
        BatchReport{world.rank(), frame->source == BatchSource::Scope, batch, 0, 0, false, 0});
    const EpochDigests* digests = frame->digests.get();
    if (digests == nullptr) continue;
    report.subset = digests->subset;
    report.order = digests->order;
    report.is_foreign = !has_shared && report.is_scope == has_scope && !digests->is_compared;
    if (report.is_foreign && batch.replicas < world.size() && !slices_batch)
      report.samples = digests->samples() | 1;
  }
  return reports;
}

/// Checks the samplers whose number of replicas is not the wrapper's number of ranks.
void check_foreign_samplers(const std::vector<BatchReport>& reports, int ranks) {
  std::map<std::uint64_t, int> rank_by_share;
  for (const BatchReport& report : reports) {
    const int replicas = report.batch.replicas;
    if (report.is_foreign && replicas > std::max(ranks, thread_role().ranks)) {
      refuse_step(message(
          "the sampler divides the samples among {} replicas, but the wrapper has {} rank(s), so "
          "some are never used; give the sampler the size and rank of the wrapper's group",
          replicas, ranks));
    }
    if (report.samples == 0) continue;
    const std::uint64_t share =
        mix(mix(mix(report.samples, report.subset), report.order), report.batch.rank);
    const int first = rank_by_share.emplace(share, report.rank).first->second;
    if (first == report.rank) continue;
    refuse_step(message(
        "ranks {} and {} train on the same samples, because their sampler has {} replica(s) and "
        "the wrapper {} ranks; use a DistributedSampler with the size and rank of the wrapper's "
        "group, or open a data::BatchScope if you slice each batch yourself",
        first, report.rank, replicas, ranks));
  }
}

/// Checks that the ranks' shares of one batch cover each of its rows once.
void check_cover(const std::vector<CollectiveDesc>& shares) {
  std::vector<int> holders(shares[0].batch->global_rows);
  for (const CollectiveDesc& share : shares) {
    const BatchRecord& batch = *share.batch;
    for (std::int64_t i = 0; i < batch.rows; ++i)
      ++holders.at(batch.first_row + i * batch.row_stride);
  }
  const auto wrong = std::ranges::find_if(holders, [](int count) { return count != 1; });
  if (wrong == holders.end()) return;
  refuse_step(message(
      "{} ranks train on row {} of the global batch; give each rank's sampler or data::BatchScope "
      "its own rank, and blocks that cover each row once",
      *wrong, wrong - holders.begin()));
}

/// Checks the batches that all ranks share. A rank may have more of them open than another, so
/// those of the rank with the fewest are looked for on all the others.
void check_shared_batches(std::vector<BatchReport> reports, int ranks) {
  const bool has_scope = std::ranges::any_of(reports, &BatchReport::is_scope);
  std::map<int, std::vector<BatchReport>> by_rank;
  for (BatchReport& report : reports) {
    // Under a scope, the step need not be using a loader's latest batch.
    if (has_scope && !report.is_scope) report.batch.id.index = 0;
    if (report.batch.replicas == ranks) by_rank[report.rank].push_back(report);
  }
  if (by_rank.empty()) return;
  const auto fewest =
      std::ranges::min_element(by_rank, {}, [](const auto& entry) { return entry.second.size(); });
  for (std::size_t i = 0; i < fewest->second.size(); ++i) {
    const BatchReport& wanted = fewest->second[i];
    std::vector<CollectiveDesc> shares(ranks);
    std::optional<BatchReport> unlike;
    for (const auto& [rank, open] : by_rank) {
      const auto found = std::ranges::find_if(open, [&](const BatchReport& report) {
        return report.batch.id == wanted.batch.id && report.subset == wanted.subset &&
               report.order == wanted.order && report.is_scope == wanted.is_scope;
      });
      shares[rank].batch = (found != open.end() ? *found : open[i]).batch;
      if (found == open.end()) unlike = open[i];
    }
    require_agreement(shares);
    if (unlike && unlike->subset != wanted.subset) {
      refuse_step(message(
          "the datasets of ranks {} and {} differ, so the sampler would miss and repeat samples; "
          "give random_split the same seed, or Subset the same indices, on every rank",
          wanted.rank, unlike->rank));
    }
    if (unlike && unlike->order != wanted.order) {
      refuse_step(message(
          "the samplers of ranks {} and {} give different orders, so they would miss and repeat "
          "samples; order() must return the indices of all ranks, and the same on each, and "
          "low_memory must be the same on every rank",
          wanted.rank, unlike->rank));
    }
    if (std::ssize(by_rank) == ranks && wanted.is_scope == has_scope) check_cover(shares);
  }
}

}  // namespace

std::vector<double> sum_counts_and_check_batches(std::vector<double> counts, std::uint64_t tag,
                                                 bool slices_batch,
                                                 const dist::ProcessGroup& world) {
  const OpenFrames frames = open_batch_frames();
  const bool has_rows =
      std::ranges::none_of(frames, [](const auto& frame) { return frame->batch->rows == 0; });
  counts.push_back(batches_need_check(frames, world.size()) ? 1 : 0);
  counts.push_back(world.size() > 1 && generator_needs_check(has_rows) ? 1 : 0);
  counts = sum_on_hosts(counts, "the counts at the end of backward", tag, world);
  if (counts.end()[-2] > 0) {
    std::vector<BatchReport> reports = report_batches(frames, slices_batch, world);
    if (world.size() > 1) reports = gather_structs(reports, world);
    check_foreign_samplers(reports, world.size());
    if (world.size() > 1) check_shared_batches(std::move(reports), world.size());
    for (const auto& frame : frames) {
      if (frame->digests) frame->digests->is_compared = true;
    }
  }
  if (counts.back() > 0) check_generators(has_rows, world);
  counts.resize(counts.size() - 2);
  return counts;
}

}  // namespace lockstep::detail
