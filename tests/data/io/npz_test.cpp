#include <optional>

#include "data/io/npy_bytes.hpp"

using namespace lockstep;
using namespace test;

using namespace std::string_literals;

namespace {

StateDict load_archive(const std::string& bytes) {
  const TempFolder folder;
  return data::load_npz(folder.write("f.npz", bytes));
}

/// A zip member. The optional fields make the archive claim false values for it.
struct Member {
  std::string name;
  std::string content;
  int method = 0;
  int flags = 0;
  std::optional<std::uint32_t> packed_size = {};
  std::optional<std::uint32_t> unpacked_size = {};
  std::optional<std::uint32_t> offset = {};
};

std::string zip_bytes(const std::vector<Member>& members, const std::string& comment = "") {
  std::string body;
  std::string directory;
  for (const Member& member : members) {
    // gzip writes a header and the name "content", then deflate's data, the checksum and the size.
    const std::string gzip = gzipped(member.content);
    const std::size_t start = gzip.find("content") + 8;
    const std::string packed =
        member.method == 8 ? gzip.substr(start, gzip.size() - 8 - start) : member.content;
    const std::string fields =
        little_endian(20, 2) + little_endian(member.flags, 2) + little_endian(member.method, 6) +
        gzip.substr(gzip.size() - 8, 4) +
        little_endian(member.packed_size.value_or(packed.size()), 4) +
        little_endian(member.unpacked_size.value_or(member.content.size()), 4) +
        little_endian(member.name.size(), 4);
    directory += "PK\1\2\0\0"s.append(fields).append(10, '\0');
    directory += little_endian(member.offset.value_or(body.size()), 4) + member.name;
    body += "PK\3\4"s.append(fields).append(member.name).append(packed);
  }
  const std::string count = little_endian(members.size(), 2);
  return body + directory + "PK\5\6\0\0\0\0"s + count + count + little_endian(directory.size(), 4) +
         little_endian(body.size(), 4) + little_endian(comment.size(), 2) + comment;
}

void check_numpy_arrays(const StateDict& found) {
  REQUIRE(found.size() == 3);
  CHECK(found.begin()->first == "x");
  CHECK(gap(found.at("x"), arange(6.0).view({2, 3})) == 0);
  CHECK(equal(found.at("y"), tensor({3, -1})));
  CHECK(gap(found.at("scalar"), full({}, 42.0)) == 0);
}

const std::string kPair = npy_bytes("|u1", "2,", "\1\2");

}  // namespace

TEST_CASE("NumPy's archives are read: plain, written to a pipe, and zip64") {
  for (const char* name : {"npz/stored.npz", "npz/streamed.npz", "npz/zip64.npz"}) {
    CAPTURE(name);
    check_numpy_arrays(data::load_npz(numpy_file(name)));
  }
  const StateDict types = data::load_npz(numpy_file("npz/types.npz"));
  CHECK(values(types.at("?")) == Numbers{0, 1, 1});
  CHECK(types.at("B").dtype() == DType::UInt8);
  for (const char code : "HILbhilefd"s) {
    const Tensor found = types.at({code});
    CHECK(values(found) == Numbers{0, 1, 100});
    CHECK(found.dtype() == (code == 'd'                  ? DType::Float64
                            : code == 'e' || code == 'f' ? DType::Float32
                                                         : DType::Int64));
  }
}

TEST_CASE("an archive may be empty, or have folders and a comment") {
  CHECK(load_archive(zip_bytes({})).empty());
  const StateDict found = load_archive(
      zip_bytes({{"a/", ""}, {"a/b.npy", kPair}}, "PK\5\6 and some more words to end with"));
  CHECK(found.size() == 1);
  CHECK(values(found.at("a/b")) == Numbers{1, 2});
}

TEST_CASE("bad archives are refused by name, before memory is allocated for them") {
  const Member good{"x.npy", kPair};
  CHECK(allocates_nothing([&] {
    const std::string whole = zip_bytes({good});
    for (std::size_t length = 0; length < whole.size(); ++length) {
      CHECK_ERROR(load_archive(whole.substr(0, length)), "f.npz' is truncated");
    }
    const auto with = [&](const Member& member) { return load_archive(zip_bytes({good, member})); };
    CHECK_ERROR(with(good), "names 'x' twice");
    CHECK_ERROR(with({"x", kPair}), "names 'x' twice");
    CHECK_ERROR(with({"y.npy", npy_bytes("<U3", "0,")}), "member 'y.npy' that holds strings");
    CHECK_ERROR(with({"notes.txt", "some words"}), "member 'notes.txt' that is not an NPY file");
    CHECK_ERROR(with({"y.npy", npy_bytes("<f4", "1000000000,")}), "too short for its shape");
    CHECK_ERROR(with({.name = "y", .content = kPair, .flags = 1}), "is encrypted");
    CHECK_ERROR(with({.name = "y", .content = kPair, .method = 14}), "zip method 14");
    CHECK_ERROR(with({.name = "y", .content = kPair, .unpacked_size = 999}), "but claims 999");
    CHECK_ERROR(load_archive(zip_bytes({{"a", kPair, 0, 0, 99, 99}, good})),
                "'a' that is damaged: it overlaps");
    CHECK_ERROR(with({"y", kPair, 0, 0, 1 << 30, 1 << 30}),
                "'y' that is damaged: it is larger than");
    // This member lies inside the one before it. The file has room for both, so their sizes alone
    // do not show the overlap.
    const Member outer{"a", npy_bytes("|u1", "0,") + zip_bytes({good})};
    const std::uint32_t inner = zip_bytes({outer}).find("PK\3\4", 1);
    CHECK_ERROR(load_archive(zip_bytes({outer, {"x.npy", kPair, 0, 0, {}, {}, inner}})),
                "'a' that is damaged: it overlaps");
    CHECK_ERROR(with({"y", kPair, 0, 0, {}, {}, 1 << 30}),
                "member 'y' that is damaged: libzip says");
    CHECK_ERROR(with({"y", ""}), "member 'y' that is empty");
    // Each member is within the limit, but their sum is not.
    CHECK_ERROR(load_archive(zip_bytes(
                    {{"a", kPair, 8, 0, {}, 200 << 20}, {"b", kPair, 8, 0, {}, 200 << 20}})),
                "to 419430400 bytes, and the limit is");

    const auto patched = [&](std::size_t from_end, std::uint32_t value) {
      return load_archive(
          std::string(whole).replace(whole.size() - from_end, 4, little_endian(value, 4)));
    };
    CHECK_ERROR(patched(14, 0x20002), "damaged or not a zip archive: libzip says");
    CHECK_ERROR(patched(10, 0xfffffff0), "damaged or not a zip archive: libzip says");
    CHECK_ERROR(patched(6, 0xfffffff0), "damaged");
    CHECK_ERROR(patched(26, 0x41414141), "its own header gives another name");
  }));
}

TEST_CASE("a zip directory may take 100 MB") {
  // The directory repeats one entry, which is given a comment of 60,000 bytes.
  const std::string one = zip_bytes({{"a/", ""}});
  const std::size_t start = one.find("PK\1\2");
  const std::string entry =
      one.substr(start, 48).replace(32, 2, little_endian(60'000, 2)) + std::string(60'000, ' ');
  std::string archive = one.substr(0, start);
  for (int i = 0; i < 1700; ++i) archive += entry;
  archive += "PK\5\6\0\0\0\0"s + little_endian(1700, 2) + little_endian(1700, 2) +
             little_endian(1700 * entry.size(), 4) + little_endian(start, 6);
  CHECK_ERROR(load_archive(archive), "has a zip directory beyond the limit of 100000000 bytes");
}

TEST_CASE("no damaged byte of an archive changes what is read") {
  const TempFolder folder;
  for (const char* name : {"npz/zip64.npz", "npz/deflated.npz"}) {
    const std::string whole = read_file(numpy_file(name));
    for (std::size_t at = 0; at < whole.size(); ++at) {
      CAPTURE(at);
      std::string damaged = whole;
      damaged[at] ^= 1 << at % 8;
      const Text error =
          error_of([&] { check_numpy_arrays(data::load_npz(folder.write("f", damaged))); });
      CHECK((error == has(folder / "f") || error == has("nothing was thrown")));
    }
  }
  std::string damaged = zip_bytes({{"x.npy", kPair}});
  damaged[damaged.find("\n\1\2") + 1] = 9;
  CHECK_ERROR(load_archive(damaged), "member 'x.npy' that is damaged: its checksum is wrong");
}

TEST_CASE("compressed archives are read, and their sizes are checked") {
  check_numpy_arrays(data::load_npz(numpy_file("npz/deflated.npz")));

  const Tensor noise = (rand({600'000}) * 256).to(DType::UInt8);
  const auto bytes = noise.to_vector<char>();
  const std::string large = npy_bytes("|u1", "600000,", {bytes.begin(), bytes.end()});
  CHECK(equal(load_archive(zip_bytes({{"x.npy", large, 8}})).at("x"), noise));

  CHECK_ERROR(load_archive(zip_bytes({{"x", kPair, 8, 0, {}, 999}})),
              "does not unpack to the 999 bytes");
  CHECK_ERROR(load_archive(zip_bytes({{"x", kPair + "more", 8, 0, {}, kPair.size()}})),
              "does not unpack to");
  CHECK_ERROR(load_archive(zip_bytes({{"x", large, 8, 0, 5000}})), "member 'x' that is damaged");
  const Member liar{"x", npy_bytes("|u1", "100000000,"), 8, 0, {}, 200'000'000};
  CHECK(allocates_nothing(
      [&] { CHECK_ERROR(load_archive(zip_bytes({liar})), "too short for its shape"); }));
}
