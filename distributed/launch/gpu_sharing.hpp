#pragma once

// Several ranks on one GPU, which LOCKSTEP_SHARE_GPU=1 allows.

#include <string>

namespace lockstep::detail {

/// Whether the variable is 1. Throws if it is anything but that, 0 or unset.
bool may_share_gpus();

/// The end of the error for more ranks than GPUs.
inline constexpr const char* kHowToShare = "set LOCKSTEP_SHARE_GPU=1 to let ranks share a GPU";

/// Makes NCCL accept this rank beside others on its GPU. Call it before the first NCCL call. It
/// returns advice for the case that NCCL fails all the same.
std::string share_gpu(int rank, bool on_one_host);

}  // namespace lockstep::detail
