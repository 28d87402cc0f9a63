#pragma once

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Checks from time to time that the replicas' parameters still have the same bits, by comparing
/// checksums. `remedy` is the advice that ends its error message.
class DriftCheck : public std::enable_shared_from_this<DriftCheck> {
 public:
  DriftCheck(std::vector<NamedTensor> parameters, dist::ProcessGroup world, std::int64_t interval,
             const char* remedy)
      : parameters_(std::move(parameters)),
        world_(std::move(world)),
        interval_(interval),
        remedy_(remedy) {}
  /// Makes a check, and registers it for `compare_registered`. An `interval` of 0 switches it off.
  static std::shared_ptr<DriftCheck> create(std::vector<NamedTensor> parameters,
                                            dist::ProcessGroup world, std::int64_t interval,
                                            const char* remedy);
  /// Runs every check of this rank that is switched on and covers one of these parameters.
  static void compare_registered(const std::vector<NamedTensor>& parameters);

  /// Counts a step, and compares if it is time to. Most drift starts at once, so that is at steps
  /// 2, 4, 8 and so on, until the gap has grown to `interval`.
  void count_step();
  /// Throws on every rank if there is a difference. This is a collective.
  void compare() const;

 private:
  std::vector<NamedTensor> parameters_;
  dist::ProcessGroup world_;
  std::int64_t interval_;
  const char* remedy_;
  std::int64_t steps_ = 0;
  std::int64_t next_ = 2;
};

}  // namespace lockstep::detail
