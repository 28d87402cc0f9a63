#pragma once

#include <lockstep/core/cpu/parallel.hpp>
#include <lockstep/core/joint_layout.hpp>

namespace lockstep::detail::cpu {

/// Walks arrays of one shape together, in runs that are as long as their strides allow.
class StridedLoop {
 public:
  using PerArray = JointLayout::PerArray;

  StridedLoop(std::initializer_list<const Array*> arrays) : layout_(arrays) {}

  /// Each array's stride within a run.
  const PerArray& step() const { return layout_.strides[0]; }

  /// Calls `body(offsets, length)` for every run, from several threads if there is enough work.
  template <class Body>
  void for_each_run(const Body& body) const {
    const std::int64_t longest = layout_.sizes[0];
    parallel_for(layout_.count, 1, [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const std::int64_t length = std::min(longest - begin % longest, end - begin);
        body(layout_.offsets_of(begin), length);
        begin += length;
      }
    });
  }

 private:
  JointLayout layout_;
};

}  // namespace lockstep::detail::cpu
