#pragma once

#include <optional>
#include <string>

#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail {

/// The bandwidth and latency of a simulated network between the ranks.
struct Link {
  /// Parses a text such as "1Gbit,50us". Returns nothing for an empty text, and throws for an
  /// invalid one.
  static std::optional<Link> parse(const std::string& text);

  std::string text;
  double bytes_per_second;
  double latency;  ///< The seconds that one hop takes, on top of the time for its bytes.
};

/// Wraps the CPU transport `inner`, so that each transfer takes as long as it would on a ring of
/// such links. The data does not change. `control` must outlive the result.
std::unique_ptr<Transport> slow_down(std::unique_ptr<Transport> inner,
                                     const ControlChannel& control, const Link& link);

}  // namespace lockstep::detail
