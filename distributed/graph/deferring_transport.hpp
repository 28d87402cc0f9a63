#pragma once

#include <lockstep/distributed/collectives/group_impl.hpp>

namespace lockstep::detail {

/// Wraps `gpu`, the device transport of `group`, so that graph capture can include its collectives.
/// While the calling thread's kernels go to a command list, its collectives go to that list too. At
/// all other times they go straight to `gpu`.
std::unique_ptr<Transport> make_deferring_transport(GroupImpl& group,
                                                    std::unique_ptr<Transport> gpu);

}  // namespace lockstep::detail
