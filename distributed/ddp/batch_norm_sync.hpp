#pragma once

#include <lockstep/distributed/process_group.hpp>
#include <lockstep/nn/module.hpp>

namespace lockstep::detail {

/// Makes the batch norms of `module` use the rows of all ranks, for as long as the result lives.
std::shared_ptr<const void> sync_batch_norms(nn::Module& module, const dist::ProcessGroup& world);

}  // namespace lockstep::detail
