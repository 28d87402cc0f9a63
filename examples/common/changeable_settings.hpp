#pragma once

#include <map>
#include <string>

#include <lockstep/distributed/checkpoint.hpp>

#include "flags.hpp"

namespace common {

/// The settings, such as --lr, that may change when a run resumes. A change takes effect in the
/// steps that are left, so it is an error if there are none.
class ChangeableSettings {
 public:
  /// `checkpoint` must outlive this object.
  explicit ChangeableSettings(lockstep::dist::Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  /// Stores a setting in the checkpoint, as `Checkpoint::mention_changes` does.
  void add(const std::string& name, const std::string& value);

  /// Throws if the checkpoint of --checkpoint has another value for a setting, or if `restored` is
  /// past --epochs. Call it on rank 0, if the run has no steps left after `restore`.
  void require_unchanged(const Flags& flags, lockstep::data::LoaderPosition restored) const;

 private:
  lockstep::dist::Checkpoint& checkpoint_;
  std::map<std::string, std::string> values_;
};

}  // namespace common
