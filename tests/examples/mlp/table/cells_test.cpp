#include "../../../../examples/mlp/table/cells.hpp"

#include <cmath>
#include <random>

#include <doctest/doctest.h>

using namespace mlp;

TEST_CASE("numbers are read with either decimal mark, and groups must be of three") {
  const auto point = [](const char* cell) { return read_number(cell, Decimal::Point); };
  const auto comma = [](const char* cell) { return read_number(cell, Decimal::Comma); };
  CHECK(point("-1,234,567.5") == -1234567.5);
  CHECK(comma("1.234,5") == 1234.5);
  CHECK(comma("1\u202f234,5") == 1234.5);
  CHECK(point("1'234") == 1234);
  CHECK(point("1,234") == 1234);
  CHECK(comma("1,234") == 1.234);
  CHECK(point("\u2212.5e+1") == -5);
  CHECK(point("+2.") == 2);
  CHECK(point("1e-999") == 0);
  CHECK(point("1e999") == HUGE_VAL);
  CHECK(point("-Inf") == -HUGE_VAL);
  for (const char* cell : {"", "-", ".", "1,5", "0,123", "1234,567", "1,2345", "1.2.3", "1e",
                           "0x10", "--1", "1 2", "5%", "e5", "nan"}) {
    CHECK_MESSAGE(!point(cell), cell);
  }
  CHECK(!comma("1.5"));
}

TEST_CASE("a number reads the same with a plus, which takes it off the fast path") {
  std::mt19937 draw(1);
  const auto digits = [&](std::size_t count) {
    std::string text;
    while (text.size() < count) text += static_cast<char>('0' + draw() % 10);
    return text;
  };
  for (int i = 0; i < 5000; ++i) {
    std::string cell = digits(1 + draw() % 9);
    if (i % 3 != 0) cell += (i % 3 == 1 ? "." : ",") + digits(draw() % 13);
    if (i % 7 == 0) cell += "e-" + digits(1 + draw() % 3);
    const bool is_same =
        read_number_both_ways(cell) == read_number_both_ways("+" + cell) &&
        read_number_both_ways("-" + cell) == read_number_both_ways("\u2212" + cell);
    REQUIRE_MESSAGE(is_same, cell);
  }
}

TEST_CASE("long numbers are rounded correctly, and no other character passes for a digit") {
  std::mt19937_64 draw(2);
  for (int i = 0; i < 200'000; ++i) {
    // About one in 2,000 of these lies so near a tie that rounding it twice could go wrong.
    std::string cell = std::to_string(draw() | 1ULL << 63).substr(1, 14 + draw() % 5);
    cell.insert(1 + draw() % 12, ".");
    if (read_number(cell, Decimal::Point) != std::stod(cell)) FAIL(cell);
    cell[draw() % cell.size()] = static_cast<char>(draw());
    cell.resize(1 + draw() % cell.size());
    for (const Decimal decimal : {Decimal::Point, Decimal::Comma}) {
      if (read_number(cell, decimal) != read_any_number(cell, decimal)) FAIL(cell);
    }
  }
}

TEST_CASE("a month is its first day, and a time is a fraction of a day") {
  for (const char* cell : {"1970-02", "1970/2", "02/1970", "Feb 1970", "February-1970"})
    CHECK_MESSAGE(read_date(cell, DateOrder::DayFirst) == 31, cell);
  for (const char* cell : {"18:00", "18:00:00", "6:00 PM"})
    CHECK_MESSAGE(read_time(cell) == 0.75, cell);
  for (const char* cell : {"16:9", "25:00", "12:60", "18", "a:00"})
    CHECK_MESSAGE(!read_time(cell), cell);
}

TEST_CASE("a code has a digit after a letter, and is not a date or an amount") {
  for (const char* cell : {"PC 887", "3f2a", "A/5 21"}) CHECK_MESSAGE(is_code(cell), cell);
  for (const char* cell : {"12kg", "1-Jan-24", "01JAN2024", "USD 5", "5ft 10in", "fern"})
    CHECK_MESSAGE(!is_code(cell), cell);
}

TEST_CASE("dates are days since 1970") {
  const auto date = [](const char* cell) { return read_date(cell, DateOrder::MonthFirst); };
  for (const char* cell : {"2024-02-29", "2024/2/29", "2/29/2024", "29.02.2024", "29-Feb-2024",
                           "February 29, 2024", "2/29/2024 12:00 AM"}) {
    CHECK_MESSAGE(date(cell) == 19782, cell);
  }
  CHECK(date("01/02/1970") == 1);
  CHECK(read_date("01/02/1970", DateOrder::DayFirst) == 31);
  for (const char* cell : {"01/02/1970", "1-2-1970 6:00", "1, 2, 1970"})
    CHECK_MESSAGE(may_depend_on_date_order(cell), cell);
  for (const char* cell : {"01.02.1970", "1 Feb 1970", "1970-01-02", "Feb 1, 1970", "12", ""})
    CHECK_MESSAGE(!may_depend_on_date_order(cell), cell);
  CHECK(date("1970-01-01 12:00") == 0.5);
  CHECK(date("1970-01-01 6:00 pm") == 0.75);
  CHECK(date("1970-01-01T08:00:00.0+02:00") == 0.25);
  CHECK(date("0001-01-01") == -719162);
  for (const char* cell :
       {"2023-02-29", "1/2/24", "2024-01-01 noon", "2024-13", "May", "May 24", "1,2,2024",
        "2024-01-011", "1/2/20245", "2024-01-01 25:00", "2024-01-01 12:60", "2024-01-01 12:305",
        "2024-01-01 13:00 PM", "2024-01-01 12:00:00 UTC", "Mars 1 2024"}) {
    CHECK_MESSAGE(!date(cell), cell);
  }
}

TEST_CASE("every format of a time gives the same moment") {
  for (const std::string time :
       {" 18:00", "T18:00:00", "T18:00Z", "T18:00:00.000000000000Z", "T20:00+02", "T15:30:00-0230",
        "T17:30-00:30", " 19:00:00.0+01:00", " 6:00PM", " 06:00:00\u202fpm"}) {
    CHECK_MESSAGE(read_date("1 JAN 1970" + time, DateOrder::DayFirst) == 0.75, time);
  }
  CHECK(read_date("1970-01-01 24:00", DateOrder::DayFirst) == 1);
  CHECK(read_date("1970-01-01 00:00:01.5", DateOrder::DayFirst) == 1.5 / 86400);
}

TEST_CASE("text that starts like a number or a date resembles one") {
  for (const char* cell : {"12 kg", "$5", "1/2/24", "Dec-24", "March 2024", "\uff15 kg"})
    CHECK_MESSAGE(resembles_quantity(cell), cell);
  for (const char* cell : {"", "May", "Model 3", "\u0131"})
    CHECK_MESSAGE(!resembles_quantity(cell), cell);
}

TEST_CASE("spellings of one category or name share a key") {
  CHECK(category_key(" CRÈME \u00a0Brûlée") == "crème brûlée");
  CHECK(category_key("CRE\u0300ME.") == "crème");
  CHECK(category_key("\uff26\uff45rn") == "fern");
  CHECK(category_key("\u0401\u0416") == category_key("\u0435\u0308\u0436"));  // Cyrillic letters.
  CHECK(category_key("10\u00b3") != "103");
  CHECK(name_key("A\xff") == "a\xff");
  CHECK(category_key("2.0") == "2");
  CHECK(category_key("2,5") == "2.5");
  CHECK(category_key("2.000") != "2");
  CHECK(name_key("Body_Mass") == name_key("body mass"));
  CHECK(category_key("+1.0") == "1");
  CHECK(category_key("+a") == "+a");
  CHECK(is_usual_missing_word("N/A"));
  CHECK(!is_usual_missing_word("none"));
}
