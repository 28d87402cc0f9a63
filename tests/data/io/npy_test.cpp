#include <cmath>

#include <sys/stat.h>

#include "data/io/npy_bytes.hpp"

using namespace lockstep;
using namespace test;

using namespace std::string_literals;

namespace {

Tensor load(const std::string& bytes) {
  const TempFolder folder;
  return data::load_npy(folder.write("f.npy", bytes));
}

}  // namespace

TEST_CASE("NumPy's files are read in every version and order") {
  const Tensor matrix = data::load_npy(numpy_file("npy/matrix.npy"));
  CHECK(matrix.dtype() == DType::Float32);
  CHECK(gap(matrix, arange(6.0).view({2, 3})) == 0);
  const Tensor fortran = data::load_npy(numpy_file("npy/fortran.npy"));
  CHECK(equal(fortran, arange(24).view({2, 3, 4})));
  CHECK(fortran.is_contiguous());
  const Tensor scalar = data::load_npy(numpy_file("npy/scalar.npy"));
  CHECK((scalar.dim() == 0 && scalar.dtype() == DType::Float64 && scalar.item() == 42));
  CHECK(data::load_npy(numpy_file("npy/empty.npy")).shape() == Shape{0, 3});
}

TEST_CASE("NPY elements are read in either endianness") {
  const auto both = [](const std::string& code, const std::string& big, double value) {
    CAPTURE(code);
    CHECK(load(npy_bytes(">" + code, "1,", big)).item() == value);
    CHECK(load(npy_bytes("<" + code, "1,", {big.rbegin(), big.rend()})).item() == value);
  };
  both("b1", "\7", 1);
  both("i1", "\xfe", -2);
  both("u1", "\xfe", 254);
  both("i2", "\xff\xfe", -2);
  both("u2", "\xff\xfe", 65534);
  both("i4", "\xff\xff\xff\xfe", -2);
  both("u4", "\xff\xff\xff\xfe", 4294967294);
  both("i8", "\xff\xff\xff\xff\xff\xff\xff\xfe", -2);
  both("u8", "\x40\0\0\0\0\0\0\0"s, 0x1p62);
  both("f2", "\xc1\0"s, -2.5);
  both("f4", "\x3f\xc0\0\0"s, 1.5);
  both("f8", "\xc0\x04\0\0\0\0\0\0"s, -2.5);
  CHECK_ERROR(load(npy_bytes(">u8", "", "\x80\0\0\0\0\0\0\0"s)), "too large for int64");
}

TEST_CASE("the NPY headers of other writers are read") {
  CHECK(load(npy_bytes("|u1", "2L, 1L", "ab")).shape() == Shape{2, 1});
  const std::string terse = R"({"shape":(2,2),"fortran_order":True,"descr":"u1"})";
  CHECK(values(load(npy_with_header(terse, "\1\2\3\4"))) == Numbers{1, 3, 2, 4});
  CHECK(load(npy_with_header("{'descr':'<f4','fortran_order':True,'shape':(2,0,3)}")).shape() ==
        Shape{2, 0, 3});
}

TEST_CASE("save_npy writes NumPy's bytes, and any tensor survives a round trip") {
  const TempFolder folder;
  data::save_npy(folder / "f", arange(6.0).view({2, 3}));
  CHECK(read_file(folder / "f") == read_file(numpy_file("npy/matrix.npy")));
  data::save_npy(folder / "f", ones({3}));
  CHECK(Text{read_file(folder / "f")} == has("'shape': (3,)"));
  for (const Tensor& saved : {randn({3, 2}).transpose(0, 1), tensor<double>({NAN, -INFINITY}),
                              full({}, INT64_MAX), zeros({0, 4}), tensor({true, false}),
                              tensor<std::uint8_t>({255}), randn({2}).requires_grad_()}) {
    data::save_npy(folder / "f", saved);
    const Tensor loaded = data::load_npy(folder / "f");
    CHECK(loaded.dtype() == saved.dtype());
    CHECK(gap(loaded, saved, {.non_finite = true, .empty = true}) == 0);
  }
  CHECK_ERROR(data::save_npy(folder / "f", Tensor()), "[save_npy]");
}

TEST_CASE("arrays that a tensor cannot hold are refused by kind") {
  CHECK_ERROR(load(npy_bytes("|O", "1,")), "f.npy' holds Python objects ('|O')");
  CHECK_ERROR(load(npy_bytes("<U7", "1,")), "holds strings ('<U7')");
  CHECK_ERROR(load(npy_bytes("|S7", "1,")), "holds strings");
  CHECK_ERROR(load(npy_bytes("<c8", "1,")), "holds complex numbers");
  CHECK_ERROR(load(npy_bytes("<M8[D]", "1,")), "holds dates");
  CHECK_ERROR(load(npy_bytes("", "1,")), "holds elements of an unknown type");
  CHECK_ERROR(data::load_npy(numpy_file("npy/structured.npy")), "holds a structured array");
  CHECK_ERROR(load(npy_bytes("|u1", "1,1,1,1,1,1,1,1,1", "a")), "more than 8 dimensions");
}

TEST_CASE("bad NPY files are refused by name, before memory is allocated for them") {
  const std::string good = npy_bytes("<i2", "2,", "abcd");
  CHECK(allocates_nothing([&] {
    for (std::size_t length = 0; length < good.size(); ++length) {
      CHECK_ERROR(load(good.substr(0, length)), "f.npy' is truncated");
    }
    CHECK_ERROR(load(npy_bytes("<f4", "1000000000,")), "too short for its shape [1000000000]");
    CHECK_ERROR(load(npy_bytes("<f4", "4294967296, 4294967296")), "too short for its shape");
    CHECK_ERROR(load(npy_bytes("<f4", "99999999999999999999,")), "in place of a size");
    CHECK_ERROR(load(npy_bytes("<f4", "-1,")), "in place of a size");
    CHECK_ERROR(load("\x93NUMPY\2\0\xff\xff\xff\xff"s), "claims a header of 4294967295 bytes");
  }));
  CHECK_ERROR(load(good + good), "holds more data than its shape [2]");
  CHECK_ERROR(load("\x93NUMPY\4\0"s), "is NPY version 4.0");
  CHECK_ERROR(load("label,pixel\n"), "is not an NPY file");
  CHECK_ERROR(data::load_npy(numpy_file("npz/stored.npz")), "try load_npz");
  CHECK_ERROR(load(npy_with_header("{'descr': '<f4', 'shape': ()}")), "lacks 'fortran_order'");
  CHECK_ERROR(load(npy_with_header("{'shape': (1,), 'shape': (2,)}")), "gives its 'shape' twice");
  CHECK_ERROR(load(npy_with_header("{'fortran_order': 1}")), "in place of True or False");
  CHECK_ERROR(load(npy_with_header("{'\x1b[2J': 1}")), "unknown key '\\x1b[2J'");
  CHECK_ERROR(load(npy_with_header("{} {}")), "in place of its end");
}

TEST_CASE("gzipped NPY is read, but not a bomb") {
  CHECK(values(data::load_npy(numpy_file("npy/matrix.npy.gz"))) == Numbers{0, 1, 2, 3, 4, 5});
  const std::string mebibyte = gzipped(std::string(1 << 20, '\0'));
  CHECK(load(gzipped(npy_bytes("|u1", "1048576,")) + mebibyte).numel() == 1 << 20);
  std::string bomb = gzipped(npy_bytes("|u1", "257, 1048576"));
  for (int i = 0; i < 257; ++i) bomb += mebibyte;
  CHECK(
      allocates_nothing([&] { CHECK_ERROR(load(bomb), "to 269484032 bytes, and the limit is"); }));
}

TEST_CASE("every reader refuses a pipe, and does not wait for a writer") {
  const TempFolder folder;
  const std::string pipe = folder / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const std::string remedy = "save its data to a file first";
  CHECK_ERROR(data::load_npy(pipe), remedy);
  CHECK_ERROR(data::load_npz(pipe), remedy);
  CHECK_ERROR(data::load_idx(pipe), remedy);
  CHECK_ERROR(data::load_safetensors(pipe), remedy);
  CHECK_ERROR(data::save_npy(pipe, ones({1})), "it is a folder, a pipe or a device");
}
