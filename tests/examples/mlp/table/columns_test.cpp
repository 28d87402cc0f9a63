// How the columns, the header and the label of a training file are read.

#include "generated.hpp"

using namespace test;

namespace {

using CellOfRow = std::function<std::string(int)>;

/// Reads a table of the column `name`, a number and a label.
Text input_reading(const std::string& name, const CellOfRow& cell, int rows = 120,
                   const mlp::TableOptions& options = {}) {
  return reading_of(generated({name, "x", "y"}, rows,
                              [&](int i) { return Strings{cell(i), noise(i), a_or_b(i)}; }),
                    options);
}

/// Reads a table of a number and this label.
Text label_reading(const CellOfRow& cell, const mlp::TableOptions& options = {}) {
  return reading_of(generated({"x", "y"}, 200, [&](int i) { return Strings{noise(i), cell(i)}; }),
                    options);
}

CellOfRow in_turn(const Strings& cells) {
  return [cells](int i) { return cells[i % cells.size()]; };
}

mlp::TableOptions with_missing(const Strings& words) {
  mlp::TableOptions options;
  options.missing = words;
  return options;
}

std::string scattered(int i) { return std::to_string(10'000 + i * 7919 % 9973); }

}  // namespace

TEST_CASE("spellings are merged only when they are plainly slips") {
  CHECK(label_reading(in_turn({"hid", "hId", "had", "hAd"})) ==
        has("4 classes: 'hAd', 'had', 'hId', 'hid'"));
  CHECK(label_reading(in_turn({"a", "A", "b"})) == has("3 classes"));
  CHECK(label_reading(in_turn({"AA", "Aa", "aa"})) == has("3 classes"));
  CHECK(label_reading(in_turn({"Yes", "yes", "YES", "No", "no", "NO"})) == has("2 classes"));
  CHECK(label_reading([](int i) {
          return i < 3 ? "yEs" : i % 2 == 0 ? "yes" : "no";
        }) == has("2 classes: 'no', 'yes'"));
  CHECK(label_reading(in_turn({"-1", "+1", "-1", "1"})) == has("2 classes"));
  CHECK(input_reading("unit", in_turn({"mW", "MW", "kW"})) == has("3 categories"));
}

TEST_CASE("--missing replaces the words for a missing cell") {
  const CellOfRow regions = in_turn({"EU", "NA", "AF", "AS"});
  CHECK(label_reading(regions) ==
        has("line 3, column 'y': 'NA' could be a class or a missing label"));
  CHECK(label_reading(regions, with_missing({})) == has("4 classes"));
  CHECK(label_reading(regions, with_missing({"NA"})) == has("150 rows"));
  CHECK(label_reading([](int i) { return i < 3 ? "NA" : a_or_b(i); }) == has("197 rows"));
  CHECK(label_reading(in_turn({"0", "1", "NA", "0", "1"})) == has("160 rows"));
  CHECK(input_reading("v", in_turn({"1", "-999", "2", "-999.0", "-"}), 120,
                      with_missing({"-999", "-"})) == has("; 72 missing"));
}

TEST_CASE("None is missing among numbers, and a category among words") {
  CHECK(input_reading("v", in_turn({"None", "1.5", "2"})) == has("; 40 missing"));
  CHECK(input_reading("v", [](int i) { return i < 110 ? "None" : noise(i); }) ==
        has("; 110 missing"));
  CHECK(input_reading("v", in_turn({"None", "mild", "bad"})) == has("'bad', 'mild', 'None'"));
  CHECK(label_reading([](int i) { return i < 150 ? "None" : a_or_b(i); }) == has("--missing"));
}

TEST_CASE("codes, times and months are inputs, but amounts with units are refused") {
  const auto lettered = [](const std::string& letters) {
    return [letters](int i) { return std::to_string(1 + i % 7) + letters[i % letters.size()]; };
  };
  CHECK(input_reading("seat", lettered("ABC")) == has("21 categories: '1A'"));
  CHECK(input_reading("views", lettered("KMB")) == has("'1K' is neither a plain number"));
  CHECK(input_reading("v", [](int i) { return std::to_string(i % 20) + "V"; }) ==
        has("'0V' is neither"));
  const CellOfRow time = [](int i) {
    return std::to_string(i % 24) + ":" + std::to_string(10 + i % 50);
  };
  CHECK(input_reading("t", time) == has("time of day, sd "));
  CHECK(input_reading("t", [&](int i) { return i == 50 ? "25:61" : time(i); }) ==
        has("line 52, column 't': '25:61'"));
  CHECK(input_reading("m", [](int i) { return "2020-" + std::to_string(1 + i % 11); }) ==
        has("date, sd "));
  CHECK(input_reading("season", in_turn({"2010-11", "2011-12", "2012-13"})) == has("3 categories"));
  CHECK(input_reading(
            "shop", [](int i) { return "s" + std::to_string(i / 5); }, 7505) ==
        has("1501 categories"));
}

TEST_CASE("ids are left out") {
  CHECK(input_reading("ticket", [](int i) { return (i % 3 == 0 ? "PC " : "") + scattered(i); }) ==
        has("'ticket'  left out"));
  CHECK(input_reading("hash", [](int i) { return scattered(i) + "f" + scattered(i); }) ==
        has("'hash'  left out"));
  CHECK(input_reading("post", [](int i) { return "12345678901234" + scattered(i); }) ==
        has("'post'  left out"));
  CHECK(input_reading("post", [](int i) { return "12345678901234" + scattered(i % 3); }) ==
        has("3 categories"));
  for (const char* name : {"customer_id", "OrderID", "Invoice No."}) {
    CHECK_MESSAGE(input_reading(name, scattered) == has("left out: it is named like an id"), name);
  }
  const CellOfRow gapped = [](int i) { return std::to_string(5 * i + i % 3); };
  CHECK(input_reading("userid", gapped) == has("left out: it numbers the rows"));
  CHECK(input_reading("year", gapped) == has("if it is an id, --ignore it"));
  CHECK(input_reading("paid", scattered) == has("'paid'  number"));
  CHECK(input_reading("shop_id", in_turn({"1", "2", "3"})) == has("'shop_id'  number"));
}

TEST_CASE("the label under another name is left out, unless it is the only input") {
  const CellOfRow status = in_turn({"ill", "well"});
  CHECK(input_reading("s", status) == has("'s'  left out: it repeats the label in other words"));
  CHECK(input_reading("s", in_turn({"7", ""})) == has("'s'  left out: it repeats the label"));
  const CellOfRow with_blank = [&](int i) { return i < 3 ? std::string() : status(i); };
  CHECK(input_reading("s", with_blank) == has("'s'  left out: it repeats the label"));
  CHECK(input_reading("s", in_turn({"p", "q", "r", "q"})) == has("'s'  3 categories"));
  mlp::TableOptions keep;
  keep.categorical = {"s"};
  CHECK(input_reading("s", status, 120, keep) == has("'s'  2 categories"));
  CHECK(reading_of(generated({"s", "y"}, 60, [&](int i) {
          return Strings{status(i), a_or_b(i)};
        })) == has("'s'  2 categories"));

  const Rows prices = generated({"cents", "near", "y"}, 200, [](int i) {
    const int price = i * 37 % 211;
    return Strings{std::to_string(100 * price), std::to_string(price + i % 2),
                   std::to_string(price)};
  });
  const Text reading = reading_of(prices, {}, true);
  CHECK(reading == has("'cents'  left out: it repeats the label in another unit"));
  CHECK(reading == has("'near'   number"));
}

TEST_CASE("a checkpoint of version 1 gets the columns that it was made with") {
  mlp::TableOptions released;
  released.resumes_version_1 = true;
  const auto reading = [&](const std::string& name, const CellOfRow& cell, int rows = 120) {
    return input_reading(name, cell, rows, released);
  };
  CHECK(reading("s", in_turn({"ill", "well"})) == has("'s'  2 categories"));
  CHECK(reading("id", scattered) == has("'id'  number"));
  CHECK(reading("id", [](int i) { return std::to_string(i); }) == has("'id'  left out"));
  CHECK(reading("m", in_turn({"2020-01", "2020-02", "2020-03"})) == has("3 categories"));
  CHECK(reading("s", [](int i) { return "s" + std::to_string(i / 5); }, 5005) == has("over 1000"));
}

TEST_CASE("test rows do not decide how a column is read") {
  const auto is_test = [](int i) { return fixed_split().is_test(i); };
  CHECK(input_reading("s", [&](int i) { return is_test(i) || i % 2 == 0 ? "ill" : "well"; }) ==
        has("'s'  left out"));
  CHECK(label_reading([&](int i) {
          return i % 2 == 0 ? "had" : is_test(i) ? "hId" : "hid";
        }) == has("2 classes: 'had', 'hid'"));
}

TEST_CASE("a guessed label or task that looks wrong stops the run") {
  const Rows first = generated({"label", "p1", "p2"}, 60, [](int i) {
    return Strings{a_or_b(i), noise(i), i % 7 == 0 ? "1" : "0"};
  });
  CHECK(reading_of(first) == has("give --label label"));
  mlp::TableOptions named;
  named.label = "p2";
  CHECK(reading_of(first, named) == has("60 rows"));
  CHECK(label_reading(in_turn({"", "", "", "a", "b"})) ==
        has("empty in most rows; name the label with --label"));
  CHECK(reading_of(
            generated({"x", "id"}, 30, [](int i) { return Strings{noise(i), std::to_string(i)}; }),
            {}, true) == has("looks like an id"));

  const CellOfRow price = [](int i) { return std::to_string(24 + i % 31); };
  CHECK(label_reading(price) == has("give --task regression or --task classification"));
  mlp::TableOptions insisted;
  insisted.task_is_given = true;
  CHECK(label_reading(price, insisted) == has("31 classes"));
  CHECK(label_reading([](int i) { return std::to_string(i % 26); }) == has("26 classes"));
}

TEST_CASE("a first row of numbers that could be names stops the run") {
  const auto under = [](const Strings& top) {
    return reading_of(
        generated(top, 40,
                  [](int i) { return Strings{noise(i), noise(i * i + 1), noise(3 * i + 7)}; }),
        {}, true);
  };
  CHECK(under({"10", "20", "30"}) == has("--header yes"));
  CHECK(under({"2015", "2019", "2020"}) == has("--header yes"));
  CHECK(under({"10", "70", "30"}) == has("41 rows"));
}

TEST_CASE("spaces, row names and omitted last cells are read") {
  const Rows bare =
      generated({}, 40, [](int i) { return Strings{noise(i), noise(i * i + 9), a_or_b(i)}; });
  std::string aligned;
  for (const Strings& row : bare)
    aligned += "   " + row[0] + "    " + row[1] + " " + row[2] + "\r\n";
  CHECK(reading_of(aligned) == has("40 rows"));
  CHECK(reading_of(aligned) == reading_of(bare).text);

  const Rows of_r = generated(
      {"v", "kind"}, 10, [](int i) { return Strings{std::to_string(i + 1), noise(i), a_or_b(i)}; });
  CHECK(reading_of(of_r) == has("'#1'    left out: it names the rows\n'v'     number"));
  Rows padded = of_r;
  padded[0].emplace_back();
  CHECK(reading_of(padded) == reading_of(of_r).text);
  CHECK(reading_of(csv(of_r, ' ')) == reading_of(of_r).text);

  mlp::TableOptions options;
  options.label = "y";
  const auto notes = [](const std::function<bool(int)>& is_short) {
    return generated({"x", "y", "note"}, 42, [&](int i) {
      return is_short(i) ? Strings{noise(i), a_or_b(i)} : Strings{noise(i), a_or_b(i), "seen"};
    });
  };
  const Rows omitting = notes([](int i) { return i % 7 != 0; });
  CHECK(reading_of(omitting, options) == has("36 missing\n42 rows"));
  CHECK(reading_of(csv(omitting) + "1.", options) == has("line 44 has 1 cell"));
  CHECK(reading_of(notes([](int i) { return i == 41; }), options) == has("line 43 has 2 cells"));
  CHECK(reading_of(notes([](int i) { return i == 5; }), options) == has("line 7 has 2 cells"));
}
