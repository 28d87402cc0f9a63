#pragma once

// Collectives for the library's own use, mostly on values whose size the other ranks do not know in
// advance. All ranks of `world` must call each of them.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Returns every rank's `text`, in rank order.
std::vector<std::string> gather_text(const std::string& text, const dist::ProcessGroup& world);

/// The lowest rank whose text differs from rank 0's, and the first line in which the two differ.
struct Difference {
  int rank;
  std::string of_rank_0;
  std::string of_other;
};
/// Compares the ranks' lines of text, and returns nothing if they are equal. All ranks get the same
/// result.
std::optional<Difference> first_difference(const std::string& lines,
                                           const dist::ProcessGroup& world);

/// A barrier that matches only barriers with the same `call_name`. A library function starts with
/// one, so that if another rank is elsewhere, the error names the function that the user called.
void named_barrier(const dist::ProcessGroup& world, std::string_view call_name,
                   const std::source_location& site);

/// Replaces `values` by their sums over the ranks. Error messages name the call by its `purpose`.
void sum_in_place(const Tensor& values, const char* purpose, const dist::ProcessGroup& world);

/// Returns the sums of the ranks' `numbers`, without using a GPU. It also checks that the ranks
/// train on the same batch.
std::vector<double> sum_on_hosts(const std::vector<double>& numbers, const char* purpose,
                                 std::uint64_t tag, const dist::ProcessGroup& world);

/// Returns the root's `source` as a CPU tensor on every rank. The other ranks need not know its
/// shape or dtype, and their `source` is ignored.
Tensor broadcast_any(const Tensor& source, int root, const dist::ProcessGroup& world);

/// Runs `work` on every rank. If it throws on any, all ranks throw an Error with the message from
/// the lowest such rank.
void all_or_none(const dist::ProcessGroup& world, const std::function<void()>& work);

}  // namespace lockstep::detail
