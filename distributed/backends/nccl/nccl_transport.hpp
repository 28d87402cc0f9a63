#pragma once

#include <lockstep/distributed/collectives/transport.hpp>

namespace lockstep::detail::nccl {

/// The back end for one GPU in each rank. It meets its peers through `host`, which must outlive
/// it, and only once it is used. `advice` is added to NCCL's errors. Defined by nccl_transport.cpp
/// or no_nccl.cpp.
std::unique_ptr<Transport> connect(HostTransport& host, Device device, int rank, int size,
                                   const std::string& advice);

}  // namespace lockstep::detail::nccl
