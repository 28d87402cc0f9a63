#pragma once

#include <functional>
#include <future>

namespace lockstep::detail::nccl {

/// Runs `work` on the one thread that calls NCCL, after the work that came before.
///
/// A blocking NCCL call never returns if a peer has died. The caller can give up on the result and
/// report the failure, so `work` must own all that it uses.
std::future<void> on_nccl_thread(std::function<void()> work);

}  // namespace lockstep::detail::nccl
