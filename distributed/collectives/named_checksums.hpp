#pragma once

// Checksums of parameters as lines of text, so that ranks can compare lists that are not alike.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The advice for replicas that differ for no known reason.
inline constexpr const char* kSameStepsRemedy =
    "every rank must change the weights alike, with the same gradients, learning rate and other "
    "optimizer settings";

/// A checksum that must be equal on all the ranks that have one with this `id`.
struct NamedChecksum {
  std::uint64_t id = 0;
  std::uint64_t value = 0;

  // These fields only explain a mismatch.
  std::string name;
  double lr = 0;
  bool is_outside = false;  ///< The parameter is stepped, but no wrapper averages its gradient.
};

/// Returns one line for each checksum.
std::string to_lines(const std::vector<NamedChecksum>& checksums);

/// Compares the ranks' lines, and describes the first mismatch and its remedy. `remedy` is the
/// advice to give if the checksums do not show the cause.
std::optional<std::string> find_mismatch(const std::vector<std::string>& lines_by_rank,
                                         const char* remedy);

}  // namespace lockstep::detail
