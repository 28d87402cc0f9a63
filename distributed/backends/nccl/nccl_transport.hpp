#pragma once

#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail::nccl {

/// Returns the NCCL transport of a group whose ranks have one GPU each. At its first use, it
/// connects to the other ranks through `control`, which must outlive it. `advice` is appended to
/// NCCL's error messages. In a build without NCCL, no_nccl.cpp defines this to throw.
std::unique_ptr<Transport> connect(ControlChannel& control, Device device,
                                   const std::string& advice);

}  // namespace lockstep::detail::nccl
