#include <fstream>

#include "data/io/npy_bytes.hpp"

using namespace lockstep;
using namespace test;

namespace {

using data::MappedArray;
using data::RawType;

std::string counting_bytes(int count, int width) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += little_endian(i, width);
  return bytes;
}

/// Reads a line of /proc/self/status.
std::int64_t process_kilobytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != key;) continue;
  std::int64_t value = -1;
  status >> value;
  REQUIRE(value >= 0);
  return value;
}

}  // namespace

TEST_CASE("a mapped NPY file has the rows that load_npy reads") {
  const MappedArray matrix(numpy_file("npy/matrix.npy"));
  CHECK(gap(matrix.read(), data::load_npy(numpy_file("npy/matrix.npy"))) == 0);
  const TempFolder folder;
  const MappedArray labels(folder.write("y", npy_bytes(">i2", "2,", counting_bytes(2, 2))));
  const auto [x, y] = data::MappedDataset(matrix, labels).get(1);
  CHECK(values(x) == Numbers{3, 4, 5});
  CHECK(gap(y, full({}, 256)) == 0);
  CHECK(MappedArray(numpy_file("npy/empty.npy")).read().shape() == Shape{0, 3});
  CHECK_ERROR(data::MappedDataset(matrix, labels.slice(0, 1)), "array 1 has 1 rows");
  CHECK_ERROR(matrix.slice(1, 3), "not a range of its 2 rows");
}

TEST_CASE("a raw file is read in the given type, shape and offset") {
  const TempFolder folder;
  for (const auto& [type, width] : {std::pair{RawType::UInt8, 1},
                                    {RawType::UInt16, 2},
                                    {RawType::Int32, 4},
                                    {RawType::UInt32, 4},
                                    {RawType::Int64, 8}}) {
    const MappedArray rows(folder.write("f", "abc" + counting_bytes(8, width)), type,
                           {.row_shape = {2}, .offset = 3});
    CHECK(values(rows.slice(1, 4).slice(1, 3).read()) == Numbers{4, 5, 6, 7});
  }
  CHECK(MappedArray(folder.write("f", "\xff\xff"), RawType::UInt16).read().item() == 65535);
  CHECK(MappedArray(folder.write("f", ""), RawType::UInt16).read().numel() == 0);
}

TEST_CASE("files that cannot be mapped are refused") {
  const TempFolder folder;
  CHECK_ERROR(MappedArray(numpy_file("npy/matrix.npy.gz")), "is gzipped");
  CHECK_ERROR(MappedArray(numpy_file("npy/fortran.npy")), "Fortran order");
  CHECK_ERROR(MappedArray(numpy_file("npy/scalar.npy")), "a scalar");
  CHECK_ERROR(MappedArray(numpy_file("npy/matrix.npy"), RawType::UInt16), "is an NPY file");
  CHECK_ERROR(MappedArray(folder.write("f", "abc")), "give their RawType");
  CHECK_ERROR(MappedArray(folder / "f", RawType::UInt16), "whole rows of 2 bytes");
  CHECK_ERROR(MappedArray(folder.write("f", npy_bytes("|u1", "4,", "abc"))), "truncated");
  CHECK_ERROR(MappedArray(folder.write("f", npy_bytes("|u1", "2,", "abc"))), "more data");
  CHECK_ERROR(
      MappedArray(folder.write("f", npy_bytes("<u8", "1,", little_endian(UINT64_MAX, 8)))).read(),
      "too large");
  const MappedArray shrinking(folder.write("f", "abc"), RawType::UInt8);
  std::filesystem::resize_file(folder / "f", 0);
  CHECK_ERROR(shrinking.read(), "cut short");
}

TEST_CASE("a window of tokens has the next tokens as its targets") {
  const TempFolder folder;
  const MappedArray tokens(folder.write("f", counting_bytes(9, 1)), RawType::UInt8);
  const auto [x, y] = data::TokenDataset(tokens, 4).get(1);
  CHECK(x.dtype() == DType::Int64);
  CHECK(values(y) == Numbers{5, 6, 7, 8});
  y.fill_(-100);
  CHECK(values(x) == Numbers{4, 5, 6, 7});
  CHECK(data::TokenDataset(tokens, 4).size() == 2);
  CHECK(data::TokenDataset(tokens, 3).size() == 2);
  const data::TokenDataset in_memory(arange(9), 3, {.stride = 1});
  CHECK(values(in_memory.get(5)[1]) == Numbers{6, 7, 8});
  CHECK_ERROR(in_memory.get(6), "out of range");
  CHECK_ERROR(data::TokenDataset(tokens, 9), "9 tokens are too few");
  CHECK_ERROR(data::TokenDataset(tokens, 0), "1 or more");
  CHECK_ERROR(data::TokenDataset(zeros({9}), 2), "must be integers");
}

TEST_CASE("a sparse file of 256 GiB is read in random order with little memory") {
  const TempFolder folder;
  std::filesystem::resize_file(folder.write("f", ""), (std::int64_t{1} << 38) - 6);
  std::ofstream(folder / "f", std::ios::app) << counting_bytes(3, 2);
  const data::TokenDataset windows(MappedArray(folder / "f", RawType::UInt16), 2, {.stride = 1});
  CHECK(values(windows.get(windows.size() - 1)[1]) == Numbers{1, 2});

  const data::DataLoader loader(windows, data::RandomSampler(windows.size(), {.low_memory = true}),
                                {.batch_size = 500, .num_workers = 2});
  const std::int64_t before = process_kilobytes("RssFile:");
  for (const auto& [x, y] : loader.epoch(0)) {
    CHECK(y.shape() == Shape{500, 2});
    if (loader.position().samples == 10'000) break;
  }
  // One mapping that was never replaced would hold a page for each sample, which is 40 MB.
  CHECK(process_kilobytes("RssFile:") - before < 30'000);
}
