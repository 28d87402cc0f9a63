#pragma once

#include <optional>
#include <string>

#include <lockstep/distributed/collectives/control_channel.hpp>

namespace lockstep::detail {

/// A pretend network between the ranks.
struct Link {
  /// Reads "1Gbit,50us". Nothing, for an empty text.
  static std::optional<Link> parse(const std::string& text);

  std::string text;
  double bytes_per_second;
  double latency;  ///< Seconds for each hop.
};

/// Makes each transfer take as long as a ring of such links would need. The data is unchanged.
std::unique_ptr<Transport> slow_down(std::unique_ptr<Transport> inner,
                                     const ControlChannel& control, const Link& link);

}  // namespace lockstep::detail
