#pragma once

// Collectives on things whose size the other ranks do not know beforehand.

#include <functional>
#include <string>
#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Every rank's text.
std::vector<std::string> gather_text(const std::string& text, const dist::ProcessGroup& world);

/// The root's tensor, on every rank's CPU. The other ranks' are not looked at.
Tensor broadcast_any(const Tensor& source, int root, const dist::ProcessGroup& world);

/// Runs `work` on every rank. If it throws on any, all throw the lowest such rank's message.
void together(const dist::ProcessGroup& world, const std::function<void()>& work);

}  // namespace lockstep::detail
