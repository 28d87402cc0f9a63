#pragma once

#include <optional>
#include <string>
#include <vector>

namespace sim {

/// Connects the processes of one simulated communicator through shared memory. They communicate in
/// rounds. In each round, every rank posts one message and then collects all the ranks' messages.
class Mailbox {
 public:
  /// Creates the shared memory, and returns a path by which other processes can open it. The path
  /// works until this process destroys its own `Mailbox` on that memory.
  static std::string make_memory();

  Mailbox(const std::string& path, int rank, int size);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  /// Starts this rank's next round with `message`.
  void post(const std::string& message);
  /// Returns every rank's message of this round, or nothing if some rank has not posted yet.
  std::optional<std::vector<std::string>> collect() const;
  /// Sleeps until every rank has posted, or for a millisecond at most.
  void await_round() const;

 private:
  struct Board;
  struct Slot;

  Slot& slot(int rank) const;

  int rank_;
  int size_;
  int own_descriptor_ = -1;  ///< Set only in the process that created the memory.
  Board* board_;
  unsigned round_ = 0;
};

}  // namespace sim
