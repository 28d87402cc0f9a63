#include <lockstep/distributed/collectives/named_checksums.hpp>
#include <lockstep/distributed/job/final_drift_check.hpp>

namespace lockstep::detail {

std::optional<std::string> check_final_drift(JobStore& job) {
  if (job.first_failed()) return std::nullopt;
  std::vector<std::string> lines;
  lines.reserve(job.size());
  for (int rank = 0; rank < job.size(); ++rank) lines.push_back(job.final_checksums(rank));
  const std::optional<std::string> mismatch = find_mismatch(lines, kSameStepsRemedy);
  if (!mismatch) return std::nullopt;
  std::string error =
      "[DistributedDataParallel] the replicas have drifted apart by their last step: " + *mismatch;
  job.mark_failed(0, "failed: " + error);
  return error;
}

}  // namespace lockstep::detail
