#pragma once

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/kernels/joint_layout.hpp>

namespace lockstep::detail::cpu {

/// Walks several arrays of the same shape together, one run at a time. A run is a stretch of the
/// innermost dimension of their `JointLayout`, so it has a constant stride in each array.
class StridedLoop {
 public:
  using PerArray = JointLayout::PerArray;

  StridedLoop(std::initializer_list<const Array*> arrays) : layout_(arrays) {}

  /// Each array's stride within a run.
  const PerArray& step() const { return layout_.strides[0]; }

  /// Calls `body(offsets, length)` for every run, with the offset of the run's first element in
  /// each array. It uses several threads if there is enough work.
  template <class Body>
  void for_each_run(const Body& body) const {
    const std::int64_t longest = layout_.sizes[0];
    const std::int64_t plane = layout_.dims > 1 ? longest * layout_.sizes[1] : longest;
    parallel_for(layout_.count, 1, [&](std::int64_t begin, std::int64_t end) {
      // `offsets_of` needs divisions, which are slow. So call it once for each plane, meaning the
      // two innermost dimensions, and step from run to run by adding strides. A range that starts
      // in the middle of a run finishes that run first.
      while (begin < end) {
        const std::int64_t unit = begin % longest == 0 ? plane : longest;
        const std::int64_t stop = std::min(begin - begin % unit + unit, end);
        for (PerArray at = layout_.offsets_of(begin); begin < stop; begin += longest) {
          body(at, std::min(longest, stop - begin));
          for (int i = 0; i < JointLayout::kMaxArrays; ++i) at.values[i] += layout_.strides[1][i];
        }
        begin = stop;
      }
    });
  }

 private:
  JointLayout layout_;
};

}  // namespace lockstep::detail::cpu
