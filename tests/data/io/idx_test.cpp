#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using namespace std::string_literals;

TEST_CASE("IDX files of every type are read") {
  const TempFolder folder;
  const auto load = [&](const std::string& bytes) {
    return data::load_idx(folder.write("f", bytes));
  };
  const Tensor images = arange(24).to(DType::UInt8).view({2, 3, 4});
  CHECK(load(idx_bytes(images)).dtype() == DType::UInt8);
  CHECK(equal(load(idx_bytes(images)), images));
  CHECK(load(idx_bytes(zeros({0, 5}))).shape() == Shape{0, 5});
  CHECK(values(load("\0\0\x09\1\0\0\0\2\xff\x7f"s)) == Numbers{-1, 127});
  CHECK(values(load("\0\0\x0b\1\0\0\0\2\xff\xfe\1\0"s)) == Numbers{-2, 256});
  CHECK(values(load("\0\0\x0c\1\0\0\0\1\0\1\0\2"s)) == Numbers{65538});
  CHECK(values(load("\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"s)) == Numbers{1.5});
  CHECK(values(load("\0\0\x0e\0\xc0\x04\0\0\0\0\0\0"s)) == Numbers{-2.5});
}

TEST_CASE("bad IDX files are refused by name, before memory is allocated for them") {
  const TempFolder folder;
  const auto load = [&](const std::string& bytes) {
    return data::load_idx(folder.write("f", bytes));
  };
  const std::string good = idx_bytes(zeros({2, 3}));
  for (std::size_t length = 0; length < good.size(); ++length) {
    CHECK_ERROR(load(good.substr(0, length)), folder / "f");
  }
  CHECK_ERROR(load(good + "x"), "holds more data than its shape [2, 3]");
  CHECK_ERROR(load("label,pixel\n"), "is not an IDX file");
  CHECK_ERROR(load("\0\0\x08\x09"s), "has 9 dimensions");
  CHECK_ERROR(data::load_idx(folder / "absent"), "No such file");
  CHECK_ERROR(data::load_idx(folder.path()), "not a regular file");

  const std::int64_t allocations = memory_stats().system_allocations;
  CHECK_ERROR(load("\0\0\x08\1\x7f\xff\xff\xff"s), "too short for its shape [2147483647]");
  CHECK_ERROR(load("\0\0\x08\3"s + std::string(12, '\xff')), "too short for its shape");
  CHECK(memory_stats().system_allocations == allocations);
}

TEST_CASE("gzipped IDX is recognised by content, and its damage is noticed") {
  const TempFolder folder;
  const auto load = [&](const std::string& bytes) {
    return data::load_idx(folder.write("f", bytes));
  };
  const Tensor images = (rand({700, 28, 28}) * 256).to(DType::UInt8);
  const std::string plain = idx_bytes(images);
  std::string packed = gzipped(plain);
  CHECK(equal(load(packed), images));
  CHECK(equal(load(gzipped(plain.substr(0, 999)) + gzipped(plain.substr(999))), images));
  CHECK_ERROR(load(packed.substr(0, packed.size() / 2)), "is truncated");
  CHECK_ERROR(load(packed.substr(0, packed.size() - 1)), "is truncated");
  CHECK_ERROR(load(gzipped("\0\0\x08\1\x7f\xff\xff\xff"s)), "too short for its shape");
  const std::string mebibyte = gzipped(std::string(1 << 20, '\0'));
  std::string bomb = gzipped("\0\0\x08\1\x20\0\0\0"s);
  for (int i = 0; i < 512; ++i) bomb += mebibyte;
  CHECK_ERROR(load(bomb), "to 536870912 bytes, and the limit is 256 MiB or 200 times");
  packed[packed.size() / 2] ^= 1;
  CHECK_ERROR(load(packed), "is damaged");
}
