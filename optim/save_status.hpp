#pragma once

// What a checkpoint needs to know about an optimizer, a schedule or an `EMA` that it does not
// track. distributed/checkpoint/lost_state.cpp uses it.

#include <lockstep/core/message.hpp>

namespace lockstep::detail {

struct SaveStatus {
  /// Throws if `is_lost` is set. `op` is the step that would go on from the wrong state.
  void require_not_lost(const char* op) const {
    if (!is_lost) return;
    fail(
        "[{}] the checkpoint was saved without the {}'s state, so this run would not continue the "
        "saved one; track the {}, or make it after restore() to start it afresh",
        op, kind, kind);
  }

  /// Names the object in messages. Checkpoint files store it, so it must not change.
  const char* kind;
  bool has_state = false;  ///< It holds something that a new object would lack.
  bool is_saved = false;   ///< It is tracked, or the program has asked for its `state_dict`.
  bool is_lost = false;    ///< A checkpoint that left it out has been restored.
};

/// The `kind` of an `LRScheduler`.
inline constexpr const char* kScheduleKind = "schedule";

}  // namespace lockstep::detail
