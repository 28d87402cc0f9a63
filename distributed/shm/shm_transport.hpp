#pragma once

#include <lockstep/distributed/shm/waiter.hpp>
#include <lockstep/distributed/transport.hpp>

namespace lockstep::detail::shm {

/// The back end for CPU ranks on one host: the group of all the job's ranks.
std::unique_ptr<HostTransport> connect(const Waiter& waiter);

}  // namespace lockstep::detail::shm
