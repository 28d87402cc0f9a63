#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include <lockstep/autograd/batch_noise.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/gather_structs.hpp>
#include <lockstep/distributed/ddp/seed_check.hpp>

namespace lockstep::detail {
namespace {

struct GeneratorReport {
  std::uint64_t seed, digest;
  std::uint64_t masked_entries;  ///< A hash of `SeedStatus::masked_entries`, or 0 if it is empty.
  int job_rank;
  bool has_rows, drew_global_rows, drew_own_rows;
};

/// The group that this rank last compared its seed with: the job's rank of its rank 0, and its
/// size.
thread_local std::pair<int, int> seed_group;

/// Returns the ranks' reports if they all have one seed, and otherwise none.
std::vector<GeneratorReport> exchange_seeds(bool has_rows, const dist::ProcessGroup& world) {
  SeedStatus& status = seed_status();
  const std::uint64_t seed = default_generator().seed();
  std::uint64_t masked_entries = 0;
  for (const auto& [call, entries] : status.masked_entries)
    masked_entries = mix(masked_entries, entries + 1);
  auto reports = gather_structs<GeneratorReport>(
      {{seed, default_generator().digest(), masked_entries, thread_role().rank, has_rows,
        status.drew_global_rows, status.drew_own_rows}},
      world);
  seed_group = {reports[0].job_rank, world.size()};
  status = {seed, std::ranges::count(reports, seed, &GeneratorReport::seed) == world.size()};
  if (!status.was_shared) reports.clear();
  return reports;
}

/// Throws unless the masks before dropout have chosen equally many entries of all ranks' samples.
void require_even_masks(const std::vector<GeneratorReport>& reports) {
  std::set<std::uint64_t> entries;
  for (const GeneratorReport& report : reports) {
    if (report.has_rows && report.masked_entries != 0) entries.insert(report.masked_entries);
  }
  if (entries.size() <= 1) return;
  throw dist::CollectiveError(
      "[DistributedDataParallel] x[mask] has chosen more rows of some ranks' samples than of "
      "others', so their dropout would depend on the number of ranks; apply dropout before the "
      "mask, or keep all rows and use masked_fill or ignore_index");
}

}  // namespace

void compare_seeds(const dist::ProcessGroup& world) {
  if (world.size() > 1) exchange_seeds(true, world);
}

void compare_restored_seeds(const dist::ProcessGroup& world) {
  using GroupAndSeed = std::array<std::uint64_t, 2>;
  const GroupAndSeed own{static_cast<std::uint64_t>(seed_group.first), default_generator().seed()};
  const auto all = gather_structs<GroupAndSeed>({own}, world);
  const auto members = std::ranges::count(all, own[0], [](const auto& other) { return other[0]; });
  if (members == seed_group.second)
    seed_status() = {own[1], std::ranges::count(all, own) == members};
}

bool generator_needs_check(bool has_rows) {
  const SeedStatus& status = seed_status();
  const bool relies_on_seed = status.drew_global_rows || !status.masked_entries.empty();
  return status.reseeded_at || (status.was_shared && (relies_on_seed || !has_rows));
}

void check_generators(bool has_rows, const dist::ProcessGroup& world) {
  const auto reports = exchange_seeds(has_rows, world);
  if (std::ranges::any_of(reports, &GeneratorReport::drew_own_rows)) {
    throw dist::CollectiveError(
        "[DistributedDataParallel] the ranks drew the same noise for different samples, because "
        "they were given one seed after the model was wrapped; call manual_seed before wrapping "
        "it, or draw the noise with "
        "{.per_sample = true}, or give each rank its own seed");
  }
  require_even_masks(reports);
  const auto leader = std::ranges::find(reports, true, &GeneratorReport::has_rows);
  if (leader == reports.end()) return;
  const auto root = static_cast<int>(leader - reports.begin());
  bool is_any_behind = false;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (reports[rank].digest == leader->digest) continue;
    is_any_behind = true;
    if (!reports[rank].has_rows) continue;
    if (std::ranges::none_of(reports, &GeneratorReport::drew_global_rows)) return;
    throw dist::CollectiveError(message(
        "[DistributedDataParallel] ranks {} and {} have one seed but have made different draws, so "
        "their noise is not that of one rank; make the same draws on every rank, put get_rng_state "
        "and set_rng_state "
        "around those of a single rank, and pass {{.per_sample = false}} where a shape has the "
        "batch's rows only by chance; or give each rank its own seed",
        root, rank));
  }
  if (!is_any_behind) return;
  // A rank without rows may have skipped the forward pass. It goes on from where the others are.
  const Tensor state = broadcast_any(get_rng_state(), root, world);
  default_generator().continue_from(Generator::from_state(state.to_vector<std::int64_t>()));
}

}  // namespace lockstep::detail
