#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <vector>

namespace lockstep {

/// A tensor's sizes, outermost first. They are stored inline, so a shape never allocates.
class Shape {
 public:
  using value_type = std::int64_t;
  static constexpr std::size_t kMaxDims = 8;

  Shape() = default;
  Shape(std::initializer_list<std::int64_t> sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }
  Shape(const std::vector<std::int64_t>& sizes) {
    for (const std::int64_t size : sizes) push_back(size);
  }

  std::size_t size() const { return count_; }
  bool empty() const { return count_ == 0; }
  std::int64_t operator[](std::size_t dim) const { return sizes_[dim]; }
  std::int64_t& operator[](std::size_t dim) { return sizes_[dim]; }
  const std::int64_t* begin() const { return sizes_.data(); }
  const std::int64_t* end() const { return sizes_.data() + count_; }

  void push_back(std::int64_t size) {
    if (count_ == kMaxDims) refuse_more_dims();
    sizes_[count_++] = size;
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    // Given a predicate, it compares in line instead of calling memcmp.
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](auto x, auto y) { return x == y; });
  }

 private:
  [[noreturn]] static void refuse_more_dims();

  std::array<std::int64_t, kMaxDims> sizes_{};
  std::size_t count_ = 0;
};

/// A list of dimensions. Negative ones count from the end.
using Dims = Shape;

std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& out, const Shape& shape);

}  // namespace lockstep
