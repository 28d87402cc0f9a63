#pragma once

/// \file
/// Arrays in files that may be larger than the memory, and datasets of their rows and their tokens.

#include <filesystem>
#include <memory>
#include <optional>
#include <variant>

#include <lockstep/data/dataset.hpp>

namespace lockstep {

namespace detail {
struct MappedElements;
void require_equal_lengths(std::span<const std::int64_t> lengths);
}  // namespace detail

namespace data {

/// The type of the little-endian elements of a file that has no header.
enum class RawType : std::uint8_t {
  UInt8,    ///< Bytes. Any text file is an array of them.
  UInt16,   ///< What nanoGPT writes its tokens as.
  UInt32,   ///< NumPy's `uint32`.
  Int8,     ///< NumPy's `int8`.
  Int16,    ///< NumPy's `int16`.
  Int32,    ///< NumPy's `int32`.
  Int64,    ///< NumPy's `int64`.
  Float16,  ///< NumPy's `float16`.
  Float32,  ///< NumPy's `float32`.
  Float64   ///< NumPy's `float64`.
};

/// How the elements of a raw file are laid out.
struct RawFileOptions {
  Shape row_shape = {};     ///< The shape of one row. By default a row is one element.
  std::int64_t offset = 0;  ///< The number of bytes before the first element.
};

/// A read-only array in a memory-mapped file. Opening it reads only the header, and the ranks of a
/// host share the pages that they read. Copies share one mapping, and any thread may use them.
class MappedArray {
 public:
  /// Opens a file that `numpy.save` wrote. Throws as `load_npy` does, and also if the file is
  /// compressed, is in Fortran order or holds a scalar.
  explicit MappedArray(const std::filesystem::path& path);
  /// Opens a file of bare elements, such as NumPy's `tofile` writes. Throws if it cannot be read,
  /// does not hold a whole number of rows, or is an NPY file.
  MappedArray(const std::filesystem::path& path, RawType type, const RawFileOptions& options = {});

  /// The array's shape. Its first dimension counts the rows.
  const Shape& shape() const { return shape_; }
  /// The number of rows.
  std::int64_t size() const { return shape_[0]; }
  /// The rows from `start` up to `end`, as an array that shares the mapping. It reads nothing, so
  /// it is the way to split a large file. Throws unless `0 <= start <= end <= size()`.
  MappedArray slice(std::int64_t start, std::int64_t end) const;
  /// Copies the whole array into a CPU tensor, and converts its type as `load_npy` does. Throws if
  /// the file has been cut short.
  Tensor read() const;

 private:
  std::shared_ptr<const detail::MappedElements> elements_;
  Shape shape_;
  std::int64_t first_row_ = 0;
};

/// A dataset whose sample i is row i of each of `N` mapped arrays.
template <std::size_t N = 2>
class MappedDataset : public Dataset<N> {
 public:
  /// One sample, or a batch of them.
  using Sample = std::array<Tensor, N>;

  /// Throws unless all the arrays have the same number of rows.
  template <std::same_as<MappedArray>... Arrays>
    requires(sizeof...(Arrays) == N)
  explicit MappedDataset(const Arrays&... arrays) : arrays_{arrays...} {
    detail::require_equal_lengths(std::array{arrays.size()...});
  }

  /// The number of rows in each array.
  std::int64_t size() const override { return arrays_[0].size(); }
  /// A copy of row `index` of each array. Throws if there is no such row.
  Sample get(std::int64_t index) const override {
    detail::require_index("MappedDataset", index, size());
    Sample sample;
    for (std::size_t i = 0; i < N; ++i) sample[i] = arrays_[i].slice(index, index + 1).read()[0];
    return sample;
  }

 private:
  std::array<MappedArray, N> arrays_;
};

/// Deduces `N` from the number of arrays.
template <std::same_as<MappedArray>... Arrays>
MappedDataset(const Arrays&...) -> MappedDataset<sizeof...(Arrays)>;

/// The options of a `TokenDataset`.
struct TokenDatasetOptions {
  /// The distance between the starts of two windows. By default it is their length, so that each
  /// token is a target once in an epoch. With 1, a window starts at every token.
  std::optional<std::int64_t> stride = {};
};

/// Windows of one long sequence of tokens, for training a language model. A sample is two int64
/// tensors of shape [length]: the tokens of a window, and the token that follows each of them.
/// Tokens at the end that do not fill a window are left out.
class TokenDataset : public Dataset<2> {
 public:
  /// Takes the tokens from a file or from a tensor. Throws unless they are integers in one
  /// dimension, there are more than `length` of them, and `length` and the stride are positive.
  TokenDataset(std::variant<MappedArray, Tensor> tokens, std::int64_t length,
               const TokenDatasetOptions& options = {});

  /// The number of windows.
  std::int64_t size() const override { return size_; }
  /// Window `index` and its targets. Throws if there is no such window.
  Sample get(std::int64_t index) const override;

 private:
  Tensor read(std::int64_t start, std::int64_t end) const;

  std::variant<MappedArray, Tensor> tokens_;
  std::int64_t length_;
  std::int64_t stride_;
  std::int64_t size_ = 0;
};

}  // namespace data
}  // namespace lockstep
