// Sources: data/io/csv.cpp data/io/text_source.cpp
// Any bytes give cells or a lockstep::Error, and the cells survive being written and read again.

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include <sys/mman.h>
#include <unistd.h>

#include <lockstep/core/error.hpp>
#include <lockstep/data/csv.hpp>

namespace {

using Rows = std::vector<std::vector<std::string>>;

Rows read_rows(std::string_view bytes) {
  static const int file = memfd_create("csv", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    std::abort();
  }
  Rows rows;
  std::int64_t line = 0;
  for (lockstep::data::CsvReader csv("/proc/self/fd/" + std::to_string(file)); csv.next();) {
    if (csv.line() <= line || csv.cells().empty()) std::abort();
    line = csv.line();
    rows.emplace_back(csv.cells().begin(), csv.cells().end());
  }
  return rows;
}

std::string written(const Rows& rows) {
  std::string text = "sep=,\n";
  for (const auto& row : rows) {
    for (const std::string& cell : row) {
      text += '"';
      for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
      text += "\",";
    }
    text.back() = '\n';
  }
  return text;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  Rows rows;
  try {
    rows = read_rows({reinterpret_cast<const char*>(bytes), size});
  } catch (const lockstep::Error&) {
    return 0;
  }
  // Decoding can take a cell past its limit, which only a gzipped input is long enough for.
  const std::string text = written(rows);
  if (text.size() < (1 << 20) && read_rows(text) != rows) std::abort();
  return 0;
}
