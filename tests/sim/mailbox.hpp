#pragma once

#include <optional>
#include <string>
#include <vector>

namespace sim {

/// How the processes of one simulated communicator reach each other: through shared memory, in
/// rounds in which each posts one message.
class Mailbox {
 public:
  /// Makes the memory, and returns the path by which other processes can open it. That works until
  /// this process's own mailbox for it is gone.
  static std::string make_memory();

  Mailbox(const std::string& path, int rank, int size);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  void post(const std::string& message);
  /// Every rank's message of this round, once all have posted theirs.
  std::optional<std::vector<std::string>> collect() const;
  /// Sleeps until they have, but for a millisecond at most.
  void await_round() const;

 private:
  struct Board;
  struct Slot;

  Slot& slot(int rank) const;

  int rank_;
  int size_;
  int own_descriptor_ = -1;  ///< In the process that made the memory.
  Board* board_;
  unsigned round_ = 0;
};

}  // namespace sim
