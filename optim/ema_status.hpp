#pragma once

// Lets a checkpoint find the moving averages that it does not track.

#include <memory>
#include <vector>

#include <lockstep/autograd/tensor.hpp>
#include <lockstep/optim/save_status.hpp>

namespace lockstep::detail {

struct EmaStatus {
  std::shared_ptr<SaveStatus> status;
  std::vector<Tensor> sources;  ///< The parameters and buffers that the `EMA` follows.
};

/// Returns the status of each `EMA` that the calling thread has made and that still exists.
std::vector<EmaStatus> emas_of_this_thread();

}  // namespace lockstep::detail
