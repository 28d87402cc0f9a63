#pragma once

#include <functional>
#include <future>

namespace lockstep::detail::nccl {

/// Queues `work` for the one thread that makes all NCCL calls.
///
/// A blocking NCCL call never returns if a peer has died. With the call on another thread, the
/// caller can stop waiting and report the failure. So `work` may outlive its caller, and must own
/// all that it uses.
std::future<void> on_nccl_thread(std::function<void()> work);

}  // namespace lockstep::detail::nccl
