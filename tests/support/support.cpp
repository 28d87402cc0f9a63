#include "support/support.hpp"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "support/subprocess.hpp"

namespace test {

using namespace lockstep;
namespace fs = std::filesystem;

double gap(const Tensor& a, const Numbers& b) {
  const Numbers own = values(a);
  if (own.size() != b.size()) return INFINITY;
  double largest = 0;
  for (std::size_t i = 0; i < b.size(); ++i) {
    if (std::isnan(own[i]) != std::isnan(b[i])) return INFINITY;
    if (own[i] != b[i] && !std::isnan(b[i])) largest = std::max(largest, std::abs(own[i] - b[i]));
  }
  return largest;
}

double gap(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() ? gap(a, values(b)) : INFINITY;
}

double gap(const StateDict& a, const StateDict& b) {
  double largest = a.size() == b.size() && !a.empty() ? 0 : INFINITY;
  for (const auto& [name, tensor] : a) largest = std::max(largest, gap(tensor, b.at(name)));
  return largest;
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
    // Both spellings are in use.
    write(split + "-images-idx3-ubyte", idx_bytes(stored.at("images")));
    write(split + "-labels.idx1-ubyte", idx_bytes(stored.at("labels")));
  }
}

std::string TempFolder::write(const std::string& name, const std::string& content) const {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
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
  return run({"gzip", "-c", folder.write("content", content)}).out.text;
}

}  // namespace test

doctest::String doctest::StringMaker<test::Numbers>::convert(const test::Numbers& numbers) {
  std::ostringstream text;
  text << lockstep::tensor(numbers);
  return text.str().c_str();
}
