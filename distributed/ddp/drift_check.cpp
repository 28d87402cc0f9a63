#include <deque>
#include <utility>

#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/core/thread_state.hpp>
#include <lockstep/distributed/collectives/group_impl.hpp>
#include <lockstep/distributed/collectives/object_collectives.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>

namespace lockstep::detail {
namespace {

constexpr std::int64_t kSampleEvery = 8;
/// Samples also differ if only one rank trains some other model. Then they are given up, because
/// each would cost a whole comparison.
constexpr int kMostFalseAlarms = 3;
// The JobStore has room for about this many checks' final checksums, with this many lines each.
constexpr std::size_t kMostFinalChecks = 4;
constexpr std::size_t kMostFinalLines = 12;

/// Combines neighbouring checksums until they fit in `kMostFinalLines`, and adds `id` to their ids.
std::vector<NamedChecksum> condense(const std::vector<PendingChecksum>& all, std::uint64_t id) {
  const std::size_t each = (all.size() + kMostFinalLines - 1) / kMostFinalLines;
  std::vector<NamedChecksum> lines;
  for (std::size_t first = 0; first < all.size(); first += each) {
    const std::size_t end = std::min(first + each, all.size());
    NamedChecksum line = all[first].read();
    for (std::size_t i = first + 1; i < end; ++i) {
      const NamedChecksum next = all[i].read();
      line.id = mix(line.id, next.id);
      line.value = mix(line.value, next.value);
      if (i + 1 == end) line.name = message("one of {} to {}", line.name, next.name);
    }
    line.id = mix(line.id, id);
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace

struct DriftCheck::Registry {
  std::vector<std::weak_ptr<DriftCheck>> checks;
  std::map<std::vector<int>, std::uint64_t> checks_by_members;
  /// Each check's id and its checksums, the latest first.
  std::deque<std::pair<std::uint64_t, std::vector<PendingChecksum>>> final_checksums;
};

const std::shared_ptr<DriftCheck::Registry>& DriftCheck::registry_of_this_rank() {
  thread_local const ThreadState<std::shared_ptr<Registry>> registry;
  if (!*registry) *registry = std::make_shared<Registry>();
  return *registry;
}

DriftCheck::DriftCheck(WatchedParameters parameters, dist::ProcessGroup world,
                       std::int64_t interval, const char* remedy)
    : parameters_(std::move(parameters)),
      world_(std::move(world)),
      interval_(interval),
      remedy_(remedy) {
  const std::vector<int>& members = GroupAccess::group(world_).control().members.job_ranks;
  id_ = ++registry_->checks_by_members[members];
  for (const int member : members) id_ = mix(id_, member);
}

DriftCheck::~DriftCheck() {
  try {
    if (std::uncaught_exceptions() == 0) keep_final_checksums();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a destructor must not throw.
  }
}

std::shared_ptr<DriftCheck> DriftCheck::create(WatchedParameters parameters,
                                               dist::ProcessGroup world, std::int64_t interval,
                                               const char* remedy) {
  auto check =
      std::make_shared<DriftCheck>(std::move(parameters), std::move(world), interval, remedy);
  std::erase_if(check->registry_->checks, [](const auto& known) { return known.expired(); });
  if (interval != 0) check->registry_->checks.push_back(check);
  return check;
}

void DriftCheck::compare_registered(const std::vector<NamedTensor>& parameters) {
  for (const auto& known : registry_of_this_rank()->checks) {
    const auto check = known.lock();
    // An outside parameter does not count, because the other ranks may not have one like it.
    if (!check || std::ranges::none_of(parameters, [&](const NamedTensor& parameter) {
          return leaf_of("save", parameter.second).observer != nullptr &&
                 check->parameters_.contains(parameter.second);
        }))
      continue;
    if (check->before_save) check->before_save();
    if (check->world_.size() > 1) check->compare();
  }
}

void DriftCheck::count_step() {
  if (interval_ == 0 || world_.size() == 1) return;
  if (++steps_ == 1) {
    parameters_.update();
    // A sharded optimizer's first step would join replicas that differ into one, and hide that.
    if (parameters_.has_shards()) next_ = 1;
  }
  const bool is_due = steps_ >= next_;
  if (is_due) next_ = steps_ + std::min(steps_, interval_);
  if (!is_due && (steps_ % kSampleEvery != 0 || false_alarms_ >= kMostFalseAlarms)) return;
  const auto run = [self = shared_from_this(), is_due] {
    is_due ? self->compare() : self->compare_sample();
  };
  // A step that is being captured must not read from the GPU, so it is compared afterwards.
  GraphCapture* capture = GraphCapture::current();
  if (capture == nullptr) return run();
  capture->after_step.emplace_back(run);
}

bool DriftCheck::ranks_agree_on(std::uint64_t hash) const {
  CollectiveDesc desc(CollectiveDesc::Kind::Step, {}, "the drift check");
  desc.tag = id_;
  desc.payload = static_cast<std::uint32_t>(hash);
  return std::ranges::count(GroupAccess::group(world_).exchange_payloads(desc), desc.payload) ==
         world_.size();
}

void DriftCheck::compare_sample() {
  parameters_.update();
  const bool agree = ranks_agree_on(parameters_.sample());
  if (!agree) compare();
  false_alarms_ = agree ? 0 : false_alarms_ + 1;
}

void DriftCheck::compare() {
  parameters_.update();
  std::vector<NamedChecksum> own;
  std::uint64_t hash = 0;
  for (const PendingChecksum& pending : parameters_.checksums()) {
    own.push_back(pending.read());
    hash = mix(hash, own.back().value);
  }
  if (ranks_agree_on(hash)) return;
  if (const auto mismatch = find_mismatch(gather_text(to_lines(own), world_), remedy_)) {
    is_done_ = true;
    throw dist::CollectiveError(
        message("[DistributedDataParallel] the replicas have drifted apart by step {}: {}", steps_,
                *mismatch));
  }
}

void DriftCheck::keep_final_checksums() {
  if (steps_ == 0 || std::exchange(is_done_, true)) return;
  auto& kept = registry_->final_checksums;
  kept.emplace_front(id_, parameters_.checksums_of_last_step());
  if (kept.size() > kMostFinalChecks) kept.pop_back();
}

std::string DriftCheck::take_final_checksums() {
  Registry& registry = *registry_of_this_rank();
  for (const auto& known : registry.checks) {
    if (const auto check = known.lock()) check->keep_final_checksums();
  }
  std::string lines;
  for (const auto& [id, checksums] : std::exchange(registry.final_checksums, {}))
    lines += to_lines(condense(checksums, id));
  return lines;
}

}  // namespace lockstep::detail
