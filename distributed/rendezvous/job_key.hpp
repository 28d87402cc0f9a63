#pragma once

#include <string>

namespace lockstep::detail::rendezvous {

/// The advice that ends an error about the key.
inline constexpr const char* kHowToGiveKey =
    "set LOCKSTEP_JOB_SECRET to the same long random text on every host, or use a home folder that "
    "the hosts share";

/// Returns the secret that the ranks of a job on several hosts prove to each other. It is
/// LOCKSTEP_JOB_SECRET, or else the text of ~/.lockstep/job-key, which is made if it is missing.
/// Throws if there is neither, or if other users can read that file.
std::string find_job_key(const char* op);

}  // namespace lockstep::detail::rendezvous
