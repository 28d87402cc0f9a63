#pragma once

#include <filesystem>
#include <ostream>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <lockstep/lockstep.hpp>

namespace test {

using Numbers = std::vector<double>;

inline Numbers values(const lockstep::Tensor& tensor) { return tensor.to_vector<double>(); }

/// The largest difference between elements. Infinite if the shapes differ, or if only one side
/// has a NaN.
double gap(const lockstep::Tensor& a, const lockstep::Tensor& b);
double gap(const lockstep::StateDict& a, const lockstep::StateDict& b);
double gap(const lockstep::Tensor& a, const Numbers& b);

/// Says that some or all of this test case cannot run here. It then counts as skipped.
void skip(const std::string& reason);

/// Where the shared tests run: the CPU, or this rank's GPU under LOCKSTEP_TEST_DEVICE=cuda.
lockstep::Device device();
inline lockstep::Tensor here(const lockstep::Tensor& tensor) { return tensor.to(device()); }

/// Runs `body` on that many ranks: threads on the CPU, and on GPUs the first of the job's
/// processes. It is skipped where the job has too few.
void on_ranks(int ranks, const lockstep::dist::RankFunction& body);

/// A float64 leaf on `device()` that requires a gradient.
lockstep::Tensor variable(const Numbers& numbers, const lockstep::Shape& shape = {-1});

/// A file that reference/make_reference.py wrote with PyTorch.
lockstep::StateDict reference(const std::string& name);
/// The entries whose names start with `prefix`, without it.
lockstep::StateDict section(const lockstep::StateDict& all, const std::string& prefix);

/// LOCKSTEP_TEST_SOURCE_DIR names the checkout, if the tests were built in another.
std::filesystem::path source_path(const std::string& relative);
/// A program in the folder of this one.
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
/// CHECK(text == has("words"))
inline Text::Part has(std::string part) { return {std::move(part)}; }
inline std::ostream& operator<<(std::ostream& out, const Text& text) { return out << text.text; }
inline std::ostream& operator<<(std::ostream& out, const Text::Part& part) {
  return out << "..." << part.text << "...";
}

template <class Exception = lockstep::Error, class Body>
Text error_of(const Body& body) {
  try {
    body();
  } catch (const Exception& error) {
    return {error.what()};
  }
  return {"(nothing was thrown)"};
}

#define CHECK_ERROR(expression, words) \
  CHECK(test::error_of([&] { static_cast<void>(expression); }) == test::has(words))

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  std::string path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }
  /// Makes any folders on the way, and returns the file's path.
  std::string write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

/// The 53 small images that reference/make_reference.py trained on, as IDX files.
struct SmallImages : TempFolder {
  SmallImages();
};

std::string read_file(const std::string& path);
/// The IDX file of a tensor of bytes.
std::string idx_bytes(const lockstep::Tensor& tensor);
/// By the gzip program.
std::string gzipped(const std::string& content);

}  // namespace test

template <>
struct doctest::StringMaker<test::Numbers> {
  static doctest::String convert(const test::Numbers& numbers);
};
