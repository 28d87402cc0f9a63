#pragma once

// The drift check at the end of a job. It cannot be a collective, because a rank may finish long
// before the others. So each rank leaves its checksums in the JobStore, and they are compared
// later.

#include <lockstep/distributed/job/job_store.hpp>

namespace lockstep::detail {

/// Compares the checksums that the ranks have left, unless the job has failed already. If they
/// differ, it marks rank 0 as failed and returns the error's text. Call it once all ranks have
/// ended.
std::optional<std::string> check_final_drift(JobStore& job);

/// Returns true if `check_final_drift` has failed the job. A restart could not mend that.
bool has_failed_by_drift(const JobStore& job);

}  // namespace lockstep::detail
