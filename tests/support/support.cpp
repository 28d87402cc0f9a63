#include "support/support.hpp"

#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "support/subprocess.hpp"

namespace test {

using namespace lockstep;
namespace fs = std::filesystem;

double gap(const Tensor& a, const Numbers& b, Expected expected) {
  const Numbers own = values(a);
  if (own.size() != b.size() || (own.empty() && !expected.empty)) return NAN;
  double largest = 0;
  for (std::size_t i = 0; i < b.size(); ++i) {
    if (std::isfinite(own[i]) && std::isfinite(b[i])) {
      largest = std::max(largest, std::abs(own[i] - b[i]));
      continue;
    }
    const bool same = own[i] == b[i] || (std::isnan(own[i]) && std::isnan(b[i]));
    if (!same || !expected.non_finite) return NAN;
  }
  return largest;
}

double gap(const Tensor& a, const Tensor& b, Expected expected) {
  return a.shape() == b.shape() ? gap(a, values(b), expected) : NAN;
}

double gap(const StateDict& a, const StateDict& b, Expected expected) {
  if (a.size() != b.size()) return NAN;
  double largest = 0;
  std::int64_t elements = 0;
  for (const auto& [name, tensor] : a) {
    if (!b.contains(name)) return NAN;
    const double found =
        gap(tensor, b.at(name), {.non_finite = expected.non_finite, .empty = true});
    if (std::isnan(found)) return NAN;  // std::max would drop it.
    largest = std::max(largest, found);
    elements += tensor.numel();
  }
  return elements > 0 || expected.empty ? largest : NAN;
}

Tensor variable(const Numbers& numbers, const Shape& shape) {
  return here(tensor(numbers, shape)).requires_grad_();
}

StateDict reference(const std::string& name) {
  return data::load_safetensors(source_path("tests/reference/" + name + ".safetensors"));
}

StateDict section(const StateDict& all, const std::string& prefix) {
  StateDict found;
  for (const auto& [name, tensor] : all) {
    if (name.starts_with(prefix)) found.insert(name.substr(prefix.size()), tensor);
  }
  if (found.empty()) throw std::runtime_error("no name starts with " + prefix);
  return found;
}

fs::path source_path(const std::string& relative) {
  const char* moved = std::getenv("LOCKSTEP_TEST_SOURCE_DIR");
  return fs::path(moved != nullptr ? moved : LOCKSTEP_SOURCE_DIR) / relative;
}
fs::path program_path(const std::string& name) {
  return fs::read_symlink("/proc/self/exe").parent_path() / name;
}

std::vector<std::string> Text::lines() const {
  std::vector<std::string> found;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) found.push_back(line);
  return found;
}

TempFolder::TempFolder() {
  std::string pattern = fs::temp_directory_path() / "lockstep-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

SmallImages::SmallImages() {
  const StateDict stored = reference("training");
  for (const std::string split : {"train", "t10k"}) {
    // Published data sets spell these names with a dash or with a dot, so test both.
    write(split + "-images-idx3-ubyte", idx_bytes(stored.at("images")));
    write(split + "-labels.idx1-ubyte", idx_bytes(stored.at("labels")));
  }
}

std::string TempFolder::write(const std::string& name, const std::string& content) const {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  if (!(std::ofstream(file, std::ios::binary) << content << std::flush))
    throw std::runtime_error("cannot write " + file.string());
  return file;
}

std::optional<std::string> try_read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string content;
  for (std::array<char, 4096> block{}; file; content.append(block.data(), file.gcount()))
    file.read(block.data(), block.size());
  return file.eof() ? std::optional(std::move(content)) : std::nullopt;
}

std::string read_file(const std::string& path) {
  if (std::optional<std::string> content = try_read_file(path)) return std::move(*content);
  throw std::runtime_error("cannot read " + path);
}

std::string idx_bytes(const Tensor& tensor) {
  std::string bytes{0, 0, 8, static_cast<char>(tensor.dim())};
  for (const std::int64_t size : tensor.shape()) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(size >> shift);
  }
  const auto elements = tensor.to_vector<std::uint8_t>();
  return bytes.append(elements.begin(), elements.end());
}

std::string gzipped(const std::string& content) {
  const TempFolder folder;
  const Outcome outcome = run({"gzip", "-c", folder.write("content", content)});
  if (outcome.code != 0) throw std::runtime_error("gzip failed: " + outcome.err.text);
  return outcome.out.text;
}

}  // namespace test

doctest::String doctest::StringMaker<test::Numbers>::convert(const test::Numbers& numbers) {
  std::ostringstream text;
  text << lockstep::tensor(numbers);
  return text.str().c_str();
}
