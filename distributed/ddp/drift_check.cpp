#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/capture/graph_capture.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/ddp/drift_check.hpp>

namespace lockstep::detail {
namespace {

thread_local std::vector<std::weak_ptr<DriftCheck>> checks_of_this_rank;

/// Returns a checksum of a parameter. On a GPU, the bytes are first arranged as a matrix and summed
/// down its columns, so that only the sums have to be read back. The number of columns is a prime,
/// so the sums also change if two rows of the parameter swap places.
std::uint64_t digest(const Tensor& parameter) {
  constexpr std::int64_t kColumns = 1021;
  if (parameter.device().is_cpu()) return checksum(parameter);
  const Array bytes = kernels::contiguous(array_of("check_replicas", parameter)).as_bytes();
  const std::int64_t rows = bytes.numel() / kColumns;
  const Array sums = kernels::sum_to(
      kernels::reshape(bytes.slice(0, 0, rows * kColumns), {rows, kColumns}), {kColumns});
  kernels::update<functors::Add>(sums.slice(0, 0, bytes.numel() % kColumns),
                                 bytes.slice(0, rows * kColumns, bytes.numel() % kColumns));
  return checksum(wrap(sums));
}

}  // namespace

std::shared_ptr<DriftCheck> DriftCheck::create(std::vector<NamedTensor> parameters,
                                               dist::ProcessGroup world, std::int64_t interval,
                                               const char* remedy) {
  auto check =
      std::make_shared<DriftCheck>(std::move(parameters), std::move(world), interval, remedy);
  std::erase_if(checks_of_this_rank, [](const auto& known) { return known.expired(); });
  if (interval != 0 && check->world_.size() > 1) checks_of_this_rank.push_back(check);
  return check;
}

void DriftCheck::compare_registered(const std::vector<NamedTensor>& parameters) {
  const auto same = [](const NamedTensor& a, const NamedTensor& b) {
    return a.second.is_same(b.second);
  };
  for (const auto& known : checks_of_this_rank) {
    const auto check = known.lock();
    if (check &&
        std::ranges::find_first_of(parameters, check->parameters_, same) != parameters.end())
      check->compare();
  }
}

void DriftCheck::count_step() {
  if (interval_ == 0 || world_.size() == 1) return;
  ++steps_;
  if (steps_ < next_) return;
  next_ = steps_ + std::min(steps_, interval_);
  // A step that is being captured must not read from the GPU, so it is compared afterwards.
  GraphCapture* capture = GraphCapture::current();
  if (capture == nullptr) return compare();
  capture->after_step.emplace_back([self = shared_from_this()] { self->compare(); });
}

void DriftCheck::compare() const {
  std::vector<std::uint64_t> own;
  own.reserve(parameters_.size());
  for (const auto& [name, parameter] : parameters_) own.push_back(digest(parameter));
  const auto all = world_.all_gather(tensor(own, {std::ssize(own)})).to_vector<std::uint64_t>();
  for (std::size_t i = 0; i < own.size(); ++i) {
    std::vector<int> like_first;
    std::vector<int> others;
    for (int rank = 0; rank < world_.size(); ++rank)
      (all[rank * own.size() + i] == all[i] ? like_first : others).push_back(rank);
    if (others.empty()) continue;
    throw dist::CollectiveError(message(
        "[DistributedDataParallel] the replicas have drifted apart by step {}: {} on {} is not as "
        "on {}; {}",
        steps_, quote(parameters_[i].first), list_ranks(others), list_ranks(like_first), remedy_));
  }
}

}  // namespace lockstep::detail
