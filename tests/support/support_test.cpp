// Tests the helpers that all other tests rely on, by planting the faults that they must notice.

#include "support/support.hpp"

#include <cmath>

using namespace lockstep;
using namespace test;

TEST_CASE("gap is the largest absolute difference") {
  const Tensor a = tensor<double>({1, 2, 3});
  const Tensor b = tensor<double>({1.5, 4, 2});
  CHECK(gap(a, a) == 0);
  CHECK(gap(a, b) == 2);
  CHECK(gap(b, values(a)) == 2);
  CHECK(gap(StateDict{{"x", a}, {"y", a}}, StateDict{{"y", a}, {"x", b}}) == 2);
}

TEST_CASE("gap accepts a NaN or an infinity only if it is expected, and is on both sides") {
  const Numbers kinds{NAN, INFINITY, -INFINITY, 0};
  const Tensor fine = ones({1});
  for (std::size_t i = 0; i < 3; ++i) {
    INFO(kinds[i]);
    const Tensor planted = tensor<double>({1, kinds[i], 1});
    const StateDict state{{"before", fine}, {"planted", planted}, {"after", fine}};
    CHECK(std::isnan(gap(planted, planted)));
    CHECK(std::isnan(gap(planted, values(planted))));
    CHECK(std::isnan(gap(state, state)));
    CHECK(gap(state, state, {.non_finite = true}) == 0);
    CHECK(gap(planted, planted + 2, {.non_finite = true}) == 2);
    for (std::size_t j = i + 1; j < kinds.size(); ++j) {
      const Tensor other = tensor<double>({1, kinds[j], 1});
      CHECK(std::isnan(gap(planted, other, {.non_finite = true})));
      CHECK(std::isnan(gap(other, planted, {.non_finite = true})));
    }
  }
}

TEST_CASE("gap refuses different shapes and different names") {
  const Tensor x = zeros({2, 3});
  CHECK(std::isnan(gap(x, zeros({3, 2}))));
  CHECK(std::isnan(gap(x, Numbers(5, 0))));
  CHECK(std::isnan(gap(zeros({0, 2}), zeros({0, 3}), {.empty = true})));
  CHECK(std::isnan(gap(StateDict{{"a", x}}, StateDict{{"a", x.flatten()}})));
  CHECK(std::isnan(gap(StateDict{{"a", x}}, StateDict{{"b", x}})));
  CHECK(std::isnan(gap(StateDict{{"a", x}}, StateDict{{"a", x}, {"b", x}})));
}

TEST_CASE("gap refuses to compare nothing, unless that is expected") {
  const Tensor none = zeros({0});
  const StateDict all_empty{{"a", none}};
  const StateDict partly_empty{{"a", none}, {"b", ones({1})}};
  CHECK(std::isnan(gap(none, none)));
  CHECK(std::isnan(gap(StateDict{}, StateDict{})));
  CHECK(std::isnan(gap(all_empty, all_empty)));
  CHECK(gap(none, none, {.empty = true}) == 0);
  CHECK(gap(partly_empty, partly_empty) == 0);
}

TEST_CASE("a section that matches no name throws") {
  const StateDict all{{"a/x", ones({1})}};
  CHECK(section(all, "a/").contains("x"));
  CHECK_THROWS_WITH(section(all, "b/"), "no name starts with b/");
}

TEST_CASE("a file that cannot be written throws") {
  const TempFolder folder;
  CHECK(read_file(folder.write("inner/file", "text")) == "text");
  CHECK_THROWS_AS(folder.write("inner", "text"), std::runtime_error);
}

TEST_CASE("a file that cannot be read throws, and an empty one does not") {
  const TempFolder folder;
  CHECK(read_file(folder.write("empty", "")).empty());
  CHECK(read_file(folder.write("long", std::string(9000, 'x'))).size() == 9000);
  CHECK_THROWS_AS(read_file(folder / "missing"), std::runtime_error);
  CHECK_THROWS_AS(read_file(folder.path()), std::runtime_error);
}
