// Checks random chains of views against a simple model that tracks where each element came from.

#include <functional>
#include <numeric>
#include <random>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

using Index = std::vector<std::int64_t>;

/// A reference tensor that copies instead of viewing. Its elements are in row-major order.
struct Model {
  Index shape;
  Numbers elements;

  /// Returns a model of shape `to`. `source` maps each of its indices to an index of this model.
  Model rearranged(const Index& to, const std::function<void(Index&)>& source) const {
    Model result{to, {}};
    const std::int64_t count =
        std::accumulate(to.begin(), to.end(), std::int64_t{1}, std::multiplies());
    for (std::int64_t flat = 0; flat < count; ++flat) {
      Index index(to.size());
      for (std::int64_t d = std::ssize(to), rest = flat; d-- > 0; rest /= to[d])
        index[d] = rest % to[d];
      source(index);
      std::int64_t place = 0;
      for (std::size_t d = 0; d < shape.size(); ++d) place = place * shape[d] + index[d];
      result.elements.push_back(elements.at(place));
    }
    return result;
  }
};

void take_random_view(std::mt19937& random, Tensor& view, Model& model) {
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  Index shape = model.shape;
  const std::int64_t kind = shape.empty() ? 0 : below(6);
  const std::int64_t d = shape.empty() ? 0 : below(std::ssize(shape));
  if (kind == 0) {
    shape.insert(shape.begin() + d, 1 + below(2));
    view = view.unsqueeze(d).expand(shape);
    model = model.rearranged(shape, [&](Index& i) { i.erase(i.begin() + d); });
  } else if (kind == 1) {
    std::swap(shape[d], shape.back());
    view = view.transpose(d, -1);
    model = model.rearranged(shape, [&](Index& i) { std::swap(i[d], i.back()); });
  } else if (kind == 2) {
    const std::int64_t start = below(2);
    const std::int64_t step = 1 + below(2);
    shape[d] = (shape[d] - start + step - 1) / step;
    shape[d] = std::max<std::int64_t>(shape[d], 0);
    view = view.slice(d, start, INT64_MAX, step);
    model = model.rearranged(shape, [&](Index& i) { i[d] = start + i[d] * step; });
  } else if (kind == 3 && shape[d] > 0) {
    const std::int64_t chosen = below(shape[d]);
    shape.erase(shape.begin() + d);
    view = view.select(d, chosen);
    model = model.rearranged(shape, [&](Index& i) { i.insert(i.begin() + d, chosen); });
  } else {
    std::shuffle(model.shape.begin(), model.shape.end(), random);
    view = view.reshape(model.shape);
  }
}

}  // namespace

TEST_CASE("any chain of views shows the right elements, and sends gradients back to them") {
  for (int seed = 0; seed < 2000; ++seed) {
    INFO("seed ", seed);
    std::mt19937 random(seed);
    Index shape(random() % 4);
    for (std::int64_t& size : shape) size = 1 + static_cast<std::int64_t>(random() % 4);
    const Tensor base = arange(ones(shape).numel(), {.dtype = DType::Float64})
                            .reshape(shape)
                            .clone()
                            .requires_grad_();
    Model model{shape, values(base)};
    Tensor view = base;
    for (int step = 0; step < 5; ++step) take_random_view(random, view, model);
    REQUIRE(view.shape() == Shape(model.shape));
    REQUIRE(values(view) == model.elements);
    REQUIRE(equal(view + view.contiguous(), view.clone() * 2));

    Numbers expected(base.numel());
    for (std::size_t i = 0; i < model.elements.size(); ++i)
      expected[static_cast<std::size_t>(model.elements[i])] += static_cast<double>(i);
    view.backward(arange(view.numel()).view(view.shape()));
    REQUIRE(values(base.grad()) == expected);
  }
}
