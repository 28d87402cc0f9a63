#pragma once

#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail::nccl {

/// The back end for one GPU in each rank. It meets its peers through `host`, which must outlive
/// it, and only once it is used. `advice` is added to NCCL's errors. Defined by nccl_transport.cpp
/// or no_nccl.cpp.
std::unique_ptr<Transport> connect(ControlChannel& control, Device device,
                                   const std::string& advice);

}  // namespace lockstep::detail::nccl
