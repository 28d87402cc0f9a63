#pragma once

#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Notices replicas whose parameters have stopped being the same bits.
class DriftCheck : public std::enable_shared_from_this<DriftCheck> {
 public:
  DriftCheck(std::vector<NamedTensor> parameters, dist::ProcessGroup world, std::int64_t interval,
             const char* remedy)
      : parameters_(std::move(parameters)),
        world_(std::move(world)),
        interval_(interval),
        remedy_(remedy) {}
  static std::shared_ptr<DriftCheck> create(std::vector<NamedTensor> parameters,
                                            dist::ProcessGroup world, std::int64_t interval,
                                            const char* remedy);
  /// Runs the calling rank's checks that are switched on, and watch any of these parameters.
  static void compare_those_of(const std::vector<NamedTensor>& parameters);

  /// Collective. Compares at steps 2, 4, 8, ..., since most drift starts at once, and then at every
  /// `interval`.
  void count_step();
  /// Collective. Throws on every rank if there is a difference.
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
