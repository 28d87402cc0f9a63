#pragma once

// What all suites share: comparing tensors and text, running on ranks, and temporary files.

#include <filesystem>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <lockstep/lockstep.hpp>

namespace test {

using Numbers = std::vector<double>;

/// Returns the elements of `tensor` in row-major order.
inline Numbers values(const lockstep::Tensor& tensor) { return tensor.to_vector<double>(); }

/// The unusual values that a test expects `gap` to meet. Without this, two runs that both diverged,
/// or that both produced nothing, would count as equal.
struct Expected {
  bool non_finite = false;  ///< NaNs and infinities. Both sides must have the same at each place.
  bool empty = false;       ///< No elements at all.
};

/// Returns the largest absolute difference between corresponding elements.
///
/// It returns NaN if the two sides cannot be compared: their shapes differ, or they hold something
/// that `expected` does not allow. NaN fails `gap(a, b) <= limit` and `gap(a, b) > limit` alike.
double gap(const lockstep::Tensor& a, const lockstep::Tensor& b, Expected expected = {});
/// Compares tensors of the same name. Both sides must have the same names. Some tensors may be
/// empty, as a rank's shard can be, but not all.
double gap(const lockstep::StateDict& a, const lockstep::StateDict& b, Expected expected = {});
/// Compares the elements of `a`, in row-major order, with `b`.
double gap(const lockstep::Tensor& a, const Numbers& b, Expected expected = {});

/// Records that some or all of this test case cannot run here, so that it counts as skipped. The
/// case keeps running until it returns.
void skip(const std::string& reason);

/// Returns the device to test on: the CPU, or this rank's GPU under LOCKSTEP_TEST_DEVICE=cuda.
lockstep::Device device();
/// Returns `tensor` on `device()`.
inline lockstep::Tensor here(const lockstep::Tensor& tensor) { return tensor.to(device()); }

/// Runs `body` on `ranks` ranks. They are normally threads. If the suite runs as a job of
/// processes, they are the job's first ranks, and a job with too few skips the case.
void on_ranks(int ranks, const lockstep::dist::RankFunction& body);

/// Returns a float64 leaf on `device()` that requires a gradient.
lockstep::Tensor variable(const Numbers& numbers, const lockstep::Shape& shape = {-1});

/// Loads PyTorch's results from a file that reference/make_reference.py wrote.
lockstep::StateDict reference(const std::string& name);
/// Returns the entries whose names start with `prefix`, with the prefix removed. Throws if there
/// are none, because a loop over them would check nothing.
lockstep::StateDict section(const lockstep::StateDict& all, const std::string& prefix);

/// Returns the path of a file in the checkout. Set LOCKSTEP_TEST_SOURCE_DIR if the checkout has
/// moved since the tests were built.
std::filesystem::path source_path(const std::string& relative);
/// Returns the path of a program that was built into the same folder as this one.
std::filesystem::path program_path(const std::string& name);

/// Text that prints itself when a check on it fails.
struct Text {
  std::string text;
  bool operator==(const std::string& whole) const { return text == whole; }
  struct Part {
    std::string text;
  };
  bool operator==(const Part& part) const { return text.find(part.text) != std::string::npos; }
  std::vector<std::string> lines() const;
};
/// Makes a comparison look for a substring: `CHECK(text == has("words"))`.
inline Text::Part has(std::string part) { return {std::move(part)}; }
inline std::ostream& operator<<(std::ostream& out, const Text& text) { return out << text.text; }
inline std::ostream& operator<<(std::ostream& out, const Text::Part& part) {
  return out << "..." << part.text << "...";
}

/// Returns the message of the `Exception` that `body` throws, or a note that it threw nothing.
template <class Exception = lockstep::Error, class Body>
Text error_of(const Body& body) {
  try {
    body();
  } catch (const Exception& error) {
    return {error.what()};
  }
  return {"(nothing was thrown)"};
}

/// Checks that `expression` throws a `lockstep::Error` whose message contains `words`.
#define CHECK_ERROR(expression, words) \
  CHECK(test::error_of([&] { static_cast<void>(expression); }) == test::has(words))

/// A new, empty folder. The destructor removes it with all that it holds.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  std::string path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }
  /// Writes a file, with any folders that `name` needs, and returns its path. Throws on failure.
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

/// A folder of IDX files with the 53 small images that reference/make_reference.py trained on.
struct SmallImages : TempFolder {
  SmallImages();
};

/// Returns the bytes of a file, or nothing if it cannot be read.
std::optional<std::string> try_read_file(const std::string& path);
/// Returns the bytes of a file. Throws if it cannot be read, so that two missing files are not
/// equal.
std::string read_file(const std::string& path);
/// Returns the contents of an IDX file that holds `tensor`, whose elements are bytes.
std::string idx_bytes(const lockstep::Tensor& tensor);
/// Compresses `content` with the gzip program. Throws if that fails.
std::string gzipped(const std::string& content);

}  // namespace test

template <>
struct doctest::StringMaker<test::Numbers> {
  static doctest::String convert(const test::Numbers& numbers);
};
