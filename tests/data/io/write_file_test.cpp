#include <csignal>

#include <sys/resource.h>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;
namespace fs = std::filesystem;

TEST_CASE("write_file leaves the old file, and nothing else, when the disk is full") {
  const TempFolder folder;
  const std::string file = folder.write("page", "old");
  rlimit usual{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
  const rlimit small{10, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const Text error = error_of([&] { data::write_file(file, std::string(99, 'x')); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK(error == has("page': File too large"));
  CHECK(read_file(file) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("write_file follows links and keeps permissions") {
  const TempFolder folder;
  fs::create_symlink("page", folder / "link");
  data::write_file(folder / "link", "first");
  CHECK(read_file(folder / "page") == "first");

  const fs::perms own = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / "page", own);
  data::write_file(folder / "link", "");
  CHECK(fs::file_size(folder / "page") == 0);
  CHECK(fs::status(folder / "page").permissions() == own);
  CHECK(fs::is_symlink(folder / "link"));
}

TEST_CASE("write_file names a path that cannot be written, and the cause") {
  const TempFolder folder;
  fs::create_symlink("loop", folder / "loop");
  fs::create_symlink("missing/../detour", folder / "detour");
  CHECK_ERROR(data::write_file(folder / "loop", ""), "loop': Too many levels of symbolic links");
  CHECK_ERROR(data::write_file(folder / "detour", ""), "detour': its links form a loop");
  CHECK_ERROR(data::write_file(folder / "missing/page", ""), "page': No such file or directory");
  CHECK_ERROR(data::write_file(folder.path(), ""), "it is a folder");
  CHECK_ERROR(data::write_file("", ""), "the file name is empty");
}
