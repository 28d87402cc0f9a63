#include "../../../examples/mlp/features.hpp"

#include <cmath>

#include "../../../examples/mlp/training_loss.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace test;

TEST_CASE("each kind of feature gives the inputs that the model file's format promises") {
  const mlp::Features features{
      {.centre = 10, .scale = 2, .clipped = true, .flags_missing = true, .edges = {0, 16, 20}},
      {.one_hot = 3},
      {.periods = {8}, .weekday = true}};
  const double missing = std::nan("");
  const Tensor inputs =
      mlp::apply_features(features, tensor({18.0, 4.0, 2.0, missing, missing, missing}, {2, 3}));
  const auto check = [&](int row, int start, const Numbers& expected) {
    const Tensor found = inputs[row].slice(0, start, start + std::ssize(expected));
    CHECK(gap(found, tensor(expected).to(DType::Float32)) <= 1e-6);
  };
  REQUIRE(inputs.shape() == Shape{2, 17});
  check(0, 0, {2.4, 0, 1, 0.5});
  check(0, 4, {0, 1, 0});
  check(0, 7, {2, 1, 0, 0, 0, 0, 0, 0, 1, 0});  // Day 2 was a Saturday.
  check(1, 0, {0, 1, 0.625, 0});
  check(1, 4, Numbers(13, 0));
}

TEST_CASE("numbers are scaled by their quartiles, and the bins follow the size of the table") {
  const Tensor rising = arange(401).to(DType::Float64);
  const Tensor mostly_zero = where(rising >= 390, rising - 389, 0);
  const Tensor values = stack({rising, mostly_zero}, 1);
  values[400].fill_(1e30);
  const mlp::Features features = mlp::fit_features(values, nullptr);
  CHECK(features[0].centre == 200);
  CHECK(features[0].scale == 200);
  CHECK(features[0].edges.size() == 13);
  CHECK(features[0].edges[3] == 100);
  CHECK(features[1].scale == 6);
  CHECK(features[1].edges.empty());
  CHECK(mlp::fit_features(values.slice(0, 0, 100), nullptr)[0].edges.size() == 4);
}

TEST_CASE("a date goes on rising after the training dates, if later dates are to be predicted") {
  mlp::Schema schema;
  schema.columns.push_back({.name = "day", .kind = mlp::Column::Kind::Date});
  const lockstep::Tensor days =
      lockstep::arange(201, {.dtype = lockstep::DType::Float64}).unsqueeze(1);
  const auto input_of_day_600 = [&](bool predicts_later_dates) {
    const mlp::Features features = mlp::fit_features(days, &schema, predicts_later_dates);
    return test::values(mlp::apply_features(features, days[200] * 3))[0];
  };
  CHECK(input_of_day_600(true) == 5);
  CHECK(input_of_day_600(false) < 3);
}

TEST_CASE("a loss that doubles while it is close to 0 has not diverged") {
  const mlp::Samples samples(lockstep::zeros({2, 1}), lockstep::tensor({-1.0F, 1.0F}, {2, 1}));
  mlp::Plan plan{{}, {"", samples, samples, {}, {}}, ""};
  plan.data.spec.target.kind = mlp::Column::Kind::Number;
  mlp::CollapseCheck check(plan);
  const auto constant_loss = [] { return 1.0; };
  for (const double loss : {0.5, 0.02, 0.05}) check.end_epoch(loss);
  CHECK_NOTHROW(check.require_no_collapse(constant_loss));
  check.end_epoch(1.1);
  CHECK_THROWS(check.require_no_collapse(constant_loss));
}
