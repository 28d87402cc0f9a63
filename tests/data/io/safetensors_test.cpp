#include <cmath>
#include <csignal>
#include <cstring>
#include <random>

#include <sys/resource.h>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

using namespace std::string_literals;
namespace fs = std::filesystem;

namespace {

std::string file_of(const std::string& header, const std::string& elements = "") {
  std::string length(8, '\0');
  const std::uint64_t size = header.size();
  std::memcpy(length.data(), &size, 8);
  return length + header + elements;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& range) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + range + "]}";
}

}  // namespace

TEST_CASE("tensors, their order and metadata survive a round trip") {
  const TempFolder folder;
  const StateDict saved{{"z bytes", tensor<std::uint8_t>({1, 2, 3})},
                        {"strided", randn({3, 2}).transpose(0, 1)},
                        {"quote\"\n é", tensor<double>({NAN, -INFINITY})},
                        {"scalar", full({}, INT64_MAX)},
                        {"empty", zeros({0, 4})},
                        {"flags", tensor({true, false})}};
  data::save_safetensors(folder / "f", saved, {{"note", "a\tb"}});
  const StateDict loaded = data::load_safetensors(folder / "f");
  CHECK(gap(loaded, saved, {.non_finite = true}) == 0);
  CHECK(std::ranges::equal(loaded, saved, [](const NamedTensor& a, const NamedTensor& b) {
    return a.first == b.first && a.second.dtype() == b.second.dtype();
  }));
  CHECK(data::load_safetensors_metadata(folder / "f") ==
        data::Metadata{{"format", "pt"}, {"note", "a\tb"}});
  data::Metadata notes{{"format", "mine"}};
  for (int i = 0; i < 1000; ++i) notes[std::to_string(i)] = "note";
  data::save_safetensors(folder / "f", {}, notes);
  CHECK(data::load_safetensors_metadata(folder / "f") == notes);
  data::save_safetensors(folder / "f", {});
  CHECK(data::load_safetensors(folder / "f").empty());
}

TEST_CASE("the bytes written are the format's, with every tensor aligned") {
  const TempFolder folder;
  data::save_safetensors(folder / "f", {{"a", tensor<std::uint8_t>({7})}, {"b", tensor({1.0F})}});
  CHECK(read_file(folder / "f") ==
        file_of(R"({"__metadata__":{"format":"pt"},)"
                R"("a":{"data_offsets":[4,5],"dtype":"U8","shape":[1]},)"
                R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[1]}}       )",
                "\0\0\x80\x3f\7"s));
}

TEST_CASE("Python's files are read, and narrow types widen") {
  const StateDict found = section(reference("dtypes"), "torch.");
  for (const char* name : {"int8", "int16", "int32", "int64"}) {
    CHECK(found.at(name).dtype() == DType::Int64);
    CHECK(values(found.at(name)) == Numbers{-100, -1, 0, 1, 100});
  }
  for (const char* name : {"uint8", "uint16", "uint32"}) {
    CHECK(values(found.at(name)) == Numbers{100, 1, 0, 1, 100});
  }
  for (const char* name : {"float16", "bfloat16", "float32", "float64"}) {
    CHECK(values(found.at(name)) == Numbers{-2.5, 0, 0x1p-20, 1.5, INFINITY});
  }
  CHECK(values(found.at("bool")) == Numbers{0, 0, 0, 1, 1});
}

TEST_CASE("unaligned data, null metadata and odd bytes for true are read") {
  const TempFolder folder;
  const std::string header = R"({"__metadata__":null,)" + entry("b", "BOOL", "3", "0,3") + "," +
                             entry("f", "F32", "2", "3,11") + "}";
  const StateDict found =
      data::load_safetensors(folder.write("f", file_of(header, "\0\1\xff\0\0\x80\x3f\0\0\0\x40"s)));
  CHECK(values(found.at("f")) == Numbers{1, 2});
  CHECK(found.at("b").sum().item() == 2);
}

TEST_CASE("bad files are refused by name") {
  const TempFolder folder;
  const auto load = [&](const std::string& bytes) {
    return data::load_safetensors(folder.write("f", bytes));
  };
  const auto with = [&](const std::string& entries) {
    return load(file_of("{" + entries + "}", "1234"));
  };
  const std::string good = entry("w", "F32", "1", "0,4");
  CHECK_ERROR(with(entry("w", "F8_E4M3", "4", "0,4")), "holds 'w' as 'F8_E4M3'");
  CHECK_ERROR(with(entry("w", "F32", "2", "0,4")), "does not fill its byte range");
  CHECK_ERROR(with(entry("w", "F32", "-1", "0,4")), "the shape of 'w'");
  CHECK_ERROR(with(entry("w", "F32", "4294967296,4294967296", "0,0")), "does not fill");
  CHECK_ERROR(with(entry("w", "U8", "1000000000000", "0,1000000000000")), "is truncated");
  CHECK_ERROR(with(good + "," + entry("v", "U8", "2", "2,4")), "'v' overlaps");
  CHECK_ERROR(with(good + "," + good), "names 'w' twice");
  CHECK_ERROR(with(R"("w":7)"), "not an object of tensor descriptions");
  CHECK_ERROR(with(R"("__metadata__":{"k":1})"), "is damaged");
  CHECK_ERROR(with(R"("w":{"x":)" + std::string(100'000, '[')), "is not safetensors");
  std::string objects;
  for (int i = 0; i < 1000; ++i) objects += "{},";
  CHECK_ERROR(with(R"("w":{"x":[)" + objects + "0]}"), "the description of 'w' is too long");
  CHECK_ERROR(with(R"("__metadata__":{"x":[)" + objects + "0]}"), "is too long");
  CHECK_ERROR(load(file_of("{}\0more"s)), "its header holds a zero byte");
  CHECK_ERROR(load(file_of("[]")), "is not safetensors");
  CHECK_ERROR(load("PK\3\4 a zip file, as torch.save writes"), "is not safetensors");

  const std::string whole = file_of("{" + good + "}", "1234");
  for (std::size_t length = 0; length < whole.size(); ++length) {
    CHECK_ERROR(load(whole.substr(0, length)), "f' is truncated");
  }
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = whole;
    damaged[random() % whole.size()] = static_cast<char>(random());
    const Text error = error_of([&] { CHECK(load(damaged).size() == 1); });
    CHECK((error == has(folder / "f") || error == has("nothing was thrown")));
  }
}

TEST_CASE("a save that fails leaves the old file whole, and nothing else behind") {
  const TempFolder folder;
  data::save_safetensors(folder / "f", {{"w", ones({2})}});
  CHECK_ERROR(data::save_safetensors(folder / "f", {{"\xff", ones({1})}}), "not UTF-8");
  CHECK_ERROR(data::save_safetensors(folder / "absent/f", {}), "No such file");
  CHECK_ERROR(data::save_safetensors(folder.path(), {}), "it is a folder");

  // A limit on file size makes a write fail half-way, as a full disk does.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const Text error = error_of([&] { data::save_safetensors(folder / "f", {{"w", zeros({999})}}); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(error == has("cannot write"));
  CHECK(values(data::load_safetensors(folder / "f").at("w")) == Numbers{1, 1});
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("saving follows a link and keeps the file's permissions") {
  const TempFolder folder;
  fs::permissions(folder.write("real", ""), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", folder / "link");
  data::save_safetensors(folder / "link", {{"w", ones({1})}});
  CHECK(data::load_safetensors(folder / "real").size() == 1);
  CHECK((fs::status(folder / "real").permissions() & fs::perms::others_read) == fs::perms::none);
}
