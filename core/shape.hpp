#pragma once

/// \file
/// The shape of a tensor.

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

namespace lockstep {

/// The sizes of a tensor's dimensions, outermost first. They are stored inside the object, so a
/// shape never allocates memory.
class Shape {
 public:
  /// The type of one size.
  using value_type = std::int64_t;
  /// The largest number of dimensions that a tensor can have.
  static constexpr std::size_t kMaxDims = 8;

  /// Makes the shape of a scalar, which has no dimensions.
  Shape() = default;
  /// Makes a shape from a list such as `{2, 3}`. Throws `Error` for more than `kMaxDims` sizes.
  Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  /// Makes a shape from a vector. Throws `Error` for more than `kMaxDims` sizes.
  Shape(const std::vector<std::int64_t>& sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }

  /// Returns the number of dimensions.
  std::size_t size() const { return count_; }
  /// Returns whether there are no dimensions, as for a scalar.
  bool empty() const { return count_ == 0; }
  /// Returns the size of dimension `dim`, which must be below `size()`. That is not checked.
  std::int64_t operator[](std::size_t dim) const { return sizes_[dim]; }
  /// Returns a reference to the size of dimension `dim`, which must be below `size()`.
  std::int64_t& operator[](std::size_t dim) { return sizes_[dim]; }
  /// Returns a pointer to the first size.
  const std::int64_t* begin() const { return sizes_.data(); }
  /// Returns a pointer past the last size.
  const std::int64_t* end() const { return sizes_.data() + count_; }

  /// Appends a dimension of that size. Throws `Error` if there are already `kMaxDims`.
  void push_back(std::int64_t size) {
    if (count_ == kMaxDims) refuse_more_dims();
    sizes_[count_++] = size;
  }

  /// Returns whether both shapes have the same sizes in the same order.
  friend bool operator==(const Shape& a, const Shape& b) {
    // The predicate makes std::equal compare inline. Without one it calls memcmp.
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](auto x, auto y) { return x == y; });
  }

 private:
  [[noreturn]] static void refuse_more_dims();

  std::array<std::int64_t, kMaxDims> sizes_{};
  std::size_t count_ = 0;
};

/// A list of dimension indices. A negative index counts from the end, so -1 is the last dimension.
using Dims = Shape;

/// Returns the sizes as text, such as "[2, 3]".
std::string to_string(const Shape& shape);
/// Writes `to_string(shape)` to `out`.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace lockstep
