#pragma once

#include <lockstep/distributed/rendezvous/meeting_point.hpp>
#include <lockstep/distributed/rendezvous/server.hpp>

namespace lockstep::detail::rendezvous {

/// The side of protocol.hpp that every rank but 0 takes. Returns the roster, and the connection to
/// rank 0. It keeps trying while rank 0 is absent. It throws at once if rank 0 has another key, or
/// refuses this rank and cannot be a leftover of an earlier attempt.
std::pair<Roster, Connections> join(const LaunchInfo& launch, const MeetingPoint& point,
                                    const std::string& job_key, const Member& own,
                                    StartupWait& wait);

}  // namespace lockstep::detail::rendezvous
