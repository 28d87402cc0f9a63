#include <lockstep/distributed/collectives/named_checksums.hpp>
#include <lockstep/distributed/job/exit_report.hpp>
#include <lockstep/distributed/job/final_drift_check.hpp>

namespace lockstep::detail {

namespace {

constexpr const char* kHaveDrifted =
    "[DistributedDataParallel] the replicas have drifted apart by their last step: ";

}  // namespace

std::optional<std::string> check_final_drift(JobStore& job) {
  if (job.first_failed()) return std::nullopt;
  std::vector<std::string> lines;
  lines.reserve(job.size());
  for (int rank = 0; rank < job.size(); ++rank) lines.push_back(job.final_checksums(rank));
  const std::optional<std::string> mismatch = find_mismatch(lines, kSameStepsRemedy);
  if (!mismatch) return std::nullopt;
  std::string error = kHaveDrifted + *mismatch;
  job.mark_failed(0, kThrew + error);
  return error;
}

bool has_failed_by_drift(const JobStore& job) {
  return job.first_failed() == 0 && job.failure(0).starts_with(std::string(kThrew) + kHaveDrifted);
}

}  // namespace lockstep::detail
