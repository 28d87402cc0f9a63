#pragma once

// What one rank did, in the order of its program. The log holds no times, so nothing that is worked
// out from it depends on the machine's speed.

#include <cstdint>
#include <string>
#include <vector>

namespace course {

struct Event {
  enum class Kind : std::uint8_t {
    Call,  ///< The answer calls a collective, a send or a receive.
    Wait,  ///< The answer first waits for an `_async` call.
    Mark   ///< The grader notes a stage of the step, such as the backward pass of a layer.
  };

  Kind kind = Kind::Mark;
  std::string name = {};  ///< The method without `_async`, or the text of a mark.
  int id = 0;             ///< The event's position in the whole log. A wait has that of its call.
  bool is_async = false;
  std::int64_t tensor_bytes = 0;
  double bytes_sent = 0;  ///< What this rank would send on a ring of links.
  int peer = -1;          ///< The other rank of a send or a receive.
  unsigned line = 0;
};

struct Log {
  /// Appends `event`, and gives it its id unless it is a wait. Fails the check if the log is so
  /// long that the answer must be in an endless loop.
  void add(Event event);
  void mark(const std::string& name) { add({.name = name}); }

  /// Returns the events after the last mark `first`, up to the next mark `last` or else the end.
  Log after(const std::string& first, const std::string& last = "") const;
  std::vector<Event> calls() const;
  double bytes_sent() const;
  /// Returns a text such as "6 calls of all_reduce at line 12".
  std::string describe_calls() const;

  std::vector<Event> events;
};

}  // namespace course
