#include <sys/stat.h>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;
using namespace std::string_literals;

namespace {

/// Reads `content` as a CSV file. Returns each row's line number, a colon and its cells in
/// brackets.
Text cells_of(const std::string& content, const data::CsvOptions& options = {}) {
  const TempFolder folder;
  std::string text;
  for (data::CsvReader csv(folder.write("t.csv", content), options); csv.next();) {
    text += std::to_string(csv.line()) + ":";
    for (const std::string_view cell : csv.cells()) text += "[" + std::string(cell) + "]";
  }
  return {text};
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 0xff);
    bytes += static_cast<char>(big_endian ? unit & 0xff : unit >> 8);
  }
  return bytes;
}

}  // namespace

TEST_CASE("every encoding and line end gives the same cells") {
  const std::string expected = "1:[name][price]2:[café][5 €]";
  for (const char* content : {"name,price\ncafé,5 €\n", "name,price\r\ncafé,5 €\r\n",
                              "name,price\rcafé,5 €", "\ufeffname,price\ncafé,5 €"}) {
    CHECK(cells_of(content) == expected);
  }
  CHECK(cells_of("name,price\ncaf\xe9,5 \x80\n", {.encoding = "windows-1252"}) == expected);
  for (const bool big_endian : {false, true}) {
    const std::string marked = utf16(u"\ufeffname,price\r\ncafé,5 €", big_endian);
    const data::CsvOptions with_order{.encoding = big_endian ? "utf-16be" : "utf-16le"};
    CHECK(cells_of(marked, {.encoding = "utf-16"}) == expected);
    CHECK(cells_of(marked, with_order) == expected);
    CHECK(cells_of(marked.substr(2), with_order) == expected);
  }
  CHECK(cells_of(gzipped("name,price\ncafé,5 €\n")) == expected);
  CHECK(cells_of("\xd6\xd0,\xce\xc4", {.encoding = "gbk"}) == "1:[中][文]");
  CHECK(cells_of("\xe4\xe0,1", {.encoding = "windows-1251"}) == "1:[да][1]");
  // iconv holds a Hebrew letter back until it knows that no accent follows.
  CHECK(cells_of("1,\xe0", {.encoding = "windows-1255"}) == "1:[1][\u05d0]");
  CHECK(cells_of("\ufeff") == "");
  CHECK(cells_of("\U0010ffff") == "1:[\U0010ffff]");
}

TEST_CASE("the encoding is never guessed") {
  const Text error = error_of([] { cells_of("a,b\n1,caf\xe9\n"); });
  CHECK(error == has("line 2, column 2: there are invalid bytes, so this is not UTF-8 text"));
  CHECK(error == has("(--encoding in the trainer), for example windows-1252 or utf-16"));
  for (const bool big_endian : {false, true}) {
    CHECK_ERROR(cells_of(utf16(u"\ufeffa,b\n1,2", big_endian)), "line 1, column 1: there are inv");
    CHECK_ERROR(cells_of(utf16(u"a,b\n1,2", big_endian)), "a zero byte, so this is not UTF-8");
  }
  // A truncated character, an overlong one, a surrogate, and two beyond U+10FFFF.
  for (const std::string bad :
       {"\xe2\x82", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80"}) {
    CHECK_ERROR(cells_of("a,b\r" + bad), "line 2, column 1: there are invalid bytes");
  }
  CHECK_ERROR(cells_of(std::string(300'000, '\n') + "\xff"), "line 300001, column 1");
  CHECK_ERROR(cells_of("a,b\n1,\x81\n", {.encoding = "windows-1252"}), "is not windows-1252 text");
  CHECK_ERROR(cells_of(utf16(u"\ufeffa,b\n1,2", false) + "x", {.encoding = "utf-16"}),
              "line 2, column 2: there are invalid bytes");
  CHECK_ERROR(cells_of("a", {.encoding = "klingon"}), "as 'klingon': the encoding is unknown");
  CHECK_ERROR(cells_of("a", {.encoding = ""}), "the encoding is unknown");
}

TEST_CASE("the delimiter is detected, declared or given") {
  CHECK(cells_of("a;b\n1,5;2,5") == "1:[a][b]2:[1,5][2,5]");
  CHECK(cells_of("1,5;2,5") == "1:[1,5][2,5]");
  CHECK(cells_of("a,b\nx;y,1\nz;w,2") == "1:[a][b]2:[x;y][1]3:[z;w][2]");
  CHECK(cells_of("\"a;b;c\",d") == "1:[a;b;c][d]");
  CHECK(cells_of("a\t\tb c") == "1:[a][][b c]");
  CHECK(cells_of("One; two\na|b\n5\"|2") == "1:[One; two]2:[a][b]3:[5\"][2]");
  CHECK(cells_of("sep=,\r\na;b,c") == "2:[a;b][c]");
  CHECK(cells_of("a:b,c", {.delimiter = ':'}) == "1:[a][b,c]");
  CHECK_ERROR(cells_of("a", {.delimiter = '"'}), "cannot be a delimiter");
}

TEST_CASE("runs of spaces separate cells when nothing else does") {
  const std::string expected = "1:[1.5][a b][0]2:[-10][c\"][1]3:[2][][1]";
  CHECK(cells_of("  1.5  \"a b\"  0 \r\n-10\t\"c\"\"\" 1\r\n 2 \"\" 1") == expected);
  CHECK(cells_of("a b,c d\ne f,g h\n") == "1:[a b][c d]2:[e f][g h]");
  CHECK(cells_of("city\nNew York\nRome\n") == "1:[city]2:[New York]3:[Rome]");
}

TEST_CASE("other formats are named, with the way to convert them") {
  CHECK_ERROR(cells_of("PAR1\x15\x04"), "is a Parquet file, not text; convert it with pandas");
  CHECK_ERROR(cells_of("% Plants\r\n\r\n@RELATION plants\r\n@data\r\n1,2\r\n"), "is an ARFF file");
  CHECK_ERROR(cells_of("+1 1:0.5 3:1\n-1 2:0.25\n"), "load_svmlight_file");
  CHECK(cells_of("PAR1,PAR2") == "1:[PAR1][PAR2]");
  CHECK(cells_of("1 10:30\n0 11:45\n") == "1:[1][10:30]2:[0][11:45]");
}

TEST_CASE("quotes keep their text, and blank rows and stray spaces go") {
  CHECK(cells_of("\n a , \" b\"\"\r\nc,\" \n\n,\n  \nd,\n") == "2:[a][ b\"\nc,]7:[d][]");
  CHECK(cells_of("") == "");
}

TEST_CASE("cells, characters and line ends may straddle the blocks that are read") {
  // The row's length is odd, so the edges of the blocks fall at many different places in a row.
  std::u16string wide;
  std::string expected;
  for (int row = 0; row < 110'000; ++row) {
    wide += u"\"a\"\"\",🌸b\r\n";
    expected += std::to_string(row + 1) + ":[a\"][🌸b]";
  }
  const bool same = cells_of(utf16(wide, false), {.encoding = "utf-16le"}).text == expected;
  CHECK(same);

  // Each of these bytes becomes three, which is more than one conversion has room for.
  std::string euros;
  for (int i = 0; i < 300'000; ++i) euros += "€";
  const bool all_converted =
      cells_of(std::string(300'000, '\x80'), {.encoding = "windows-1252"}).text ==
      "1:[" + euros + "]";
  CHECK(all_converted);
}

TEST_CASE("errors name the file, the line, the column and the cause") {
  CHECK_ERROR(cells_of("a,b\n1,\"2\n3,4\n"),
              "t.csv' line 2, column 2: the quote that opens here is never closed");
  CHECK_ERROR(cells_of("a,b\n\"1\"x,2\n"), "line 2, column 1: text follows the closing quote");
  CHECK_ERROR(cells_of("alpha,beta\n1,2\0\n"s), "line 2, column 2: there is a zero byte");
  CHECK_ERROR(cells_of("\xd0\xcf\x11\xe0"), "save the sheet as CSV");
  CHECK_ERROR(cells_of("PK\x03\x04"), "save the sheet as CSV");
  CHECK_ERROR(cells_of("a," + std::string((1 << 20) + 1, 'x')), "column 2: the cell passes");
  CHECK_ERROR(cells_of("\"" + std::string(2 << 20, 'x')), "not closed within the limit");
  CHECK_ERROR(cells_of(std::string(1 << 20, ',')), "the row passes the limit");
}

TEST_CASE("a pipe is refused without waiting for a writer") {
  const TempFolder folder;
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_ERROR(data::CsvReader(folder / "pipe"), "a pipe");
}
