#pragma once

// The messages of the rendezvous. Rank 0 is the server, and every other rank connects to it.
//
//   1. Server: a Greeting, with a random challenge.
//   2. Client: a random challenge of its own.
//
// Both now derive a session key from the job's key and the two challenges, and sign all that
// follows. The job's key itself never travels.
//
//   3. Client: its Member record. The signature proves that it has the key.
//   4. Server: why the client may not join, or an empty text if it may.
//   5. Server, once all have joined: the Roster.
//
// Each `decode` throws an `Error` for bytes that `encode` cannot have made.

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep::detail::rendezvous {

struct Greeting {
  std::string job_name;   ///< It is the same for all attempts at a job, and is no secret.
  std::string server_id;  ///< It differs for each attempt.
  std::string challenge;

  std::string encode() const;
  static Greeting decode(const std::string& bytes);
};

std::string session_key(const std::string& job_key, const Greeting& greeting,
                        const std::string& clients_challenge);

struct Member {
  int rank = 0;
  int size = 0;
  std::string host;       ///< It is equal for the ranks that can share memory.
  std::string host_name;  ///< It is for error messages.
  std::string address;    ///< The rank's address in the network library.
  std::string command;    ///< See `MeetingPoint::command`.

  std::string encode() const;
  static Member decode(const std::string& bytes);
};

struct Roster {
  std::string job_id;           ///< A random text that only the members know.
  std::vector<Member> members;  ///< They are in the order of their ranks.

  std::string encode() const;
  static Roster decode(const std::string& bytes, int size);

  /// Returns the host of each rank. A host is known by the lowest rank on it.
  std::vector<int> hosts() const;
};

}  // namespace lockstep::detail::rendezvous
