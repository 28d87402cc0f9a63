#pragma once

#include <array>
#include <initializer_list>

#include <lockstep/core/array.hpp>
#include <lockstep/core/cpu/parallel.hpp>

namespace lockstep::detail::cpu {

/// Walks up to four arrays of one shape together, in runs that are as long as their strides allow.
/// Contiguous arrays are a single run, whatever their shape.
class StridedLoop {
 public:
  static constexpr std::size_t kMaxArrays = 4;
  using PerArray = std::array<std::int64_t, kMaxArrays>;

  /// The first array gives the shape, which is not empty. An undefined one never advances.
  StridedLoop(std::initializer_list<const Array*> arrays);

  /// Each array's stride within a run.
  const PerArray& step() const { return strides_[0]; }

  /// Calls `body(offsets, length)` for every run, from several threads if there is enough work.
  template <class Body>
  void for_each_run(const Body& body) const {
    parallel_for(count_, 1, [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const std::int64_t length = std::min(sizes_[0] - begin % sizes_[0], end - begin);
        body(offsets_of(begin), length);
        begin += length;
      }
    });
  }

 private:
  PerArray offsets_of(std::int64_t element) const;

  // The merged dimensions, innermost first.
  std::array<std::int64_t, Shape::kMaxDims> sizes_{1};
  std::array<PerArray, Shape::kMaxDims> strides_{};
  std::size_t dims_ = 0;
  std::int64_t count_;
};

}  // namespace lockstep::detail::cpu
