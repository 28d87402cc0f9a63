#pragma once

// Collectives on things whose size the other ranks do not know beforehand.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Every rank's text.
std::vector<std::string> gather_text(const std::string& text, const dist::ProcessGroup& world);

/// The first line at which the first rank that differs from rank 0 does so.
struct Difference {
  int rank;
  std::string of_rank_0;
  std::string of_other;
};
/// Compares the ranks' lines of text. All get the same answer.
std::optional<Difference> first_difference(const std::string& lines,
                                           const dist::ProcessGroup& world);

/// Begins a collective of the library's own, so that a rank which is somewhere else sees the user's
/// call in the error.
void named_barrier(const dist::ProcessGroup& world, std::string_view call_name,
                   const std::source_location& site);

/// Adds up numbers that the hosts know. It also checks
/// that the ranks train on the same batch.
std::vector<double> sum_on_hosts(const std::vector<double>& numbers, const char* purpose,
                                 std::uint64_t tag, const dist::ProcessGroup& world);

/// The root's tensor, on every rank's CPU. The other ranks' are not looked at.
Tensor broadcast_any(const Tensor& source, int root, const dist::ProcessGroup& world);

/// Runs `work` on every rank. If it throws on any, all throw the lowest such rank's message.
void all_or_none(const dist::ProcessGroup& world, const std::function<void()>& work);

}  // namespace lockstep::detail
