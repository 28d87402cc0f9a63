#include <sstream>

#include "support/support.hpp"

using namespace lockstep;
using namespace test;

namespace {

template <class T>
concept AssignableGrad = requires(T tensor) { tensor.grad() = tensor; };
static_assert(!AssignableGrad<Tensor>);

std::string printed(const Tensor& tensor) {
  std::ostringstream text;
  text << tensor;
  return text.str();
}

}  // namespace

TEST_CASE("a tensor owns a copy of its values, in their type") {
  const auto from_local = [] { return tensor(std::vector<float>{1, 2, 3}); };
  CHECK(from_local().sum().item() == 6);
  CHECK(from_local().dtype() == DType::Float32);
  CHECK(tensor({1.0}).dtype() == DType::Float64);
  CHECK(tensor({1, 2, 3, 4}, {-1, 2}).shape() == Shape{2, 2});
  CHECK(tensor({1, 2}).dtype() == DType::Int64);
  CHECK(tensor({true, false}).to_vector<bool>() == std::vector{true, false});
  CHECK(tensor<std::uint8_t>({255}).to_vector<int>() == std::vector{255});
  CHECK(tensor({5.0F}, {}).dim() == 0);
  CHECK(tensor(std::vector<float>{}).shape() == Shape{0});
  CHECK_ERROR(tensor({1, 2, 3}, {2, 2}), "[tensor] the 3 elements");
}

TEST_CASE("factories") {
  CHECK(values(full({2}, 1.5)) == Numbers{1.5, 1.5});
  CHECK(full({}, 3).dtype() == DType::Int64);
  CHECK(ones_like(tensor({1, 2})).dtype() == DType::Int64);
  CHECK(zeros({2}, {.requires_grad = true}).requires_grad());
  CHECK(values(arange(3)) == Numbers{0, 1, 2});
  CHECK(values(arange(5, 0, -2)) == Numbers{5, 3, 1});
  CHECK(values(arange(0, 1, 0.25)) == Numbers{0, 0.25, 0.5, 0.75});
  CHECK_ERROR(arange(0, 5, 0), "steps of 0");
  CHECK_ERROR(arange(5, 0), "do not lead from 5 to 0");
  CHECK_ERROR(zeros({2, -1}), "[zeros] the shape [2, -1]");
  CHECK_ERROR(zeros({1L << 40, 0, 1L << 40}), "too large");
  CHECK_ERROR(zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8 dimensions");
}

TEST_CASE("dtypes promote as in PyTorch") {
  using enum DType;
  const auto of = [](DType dtype) { return ones({2}, {dtype}); };
  CHECK((of(UInt8) + of(Int64)).dtype() == Int64);
  CHECK((of(Int64) + of(Float32)).dtype() == Float32);
  CHECK((of(Float32) + of(Float64)).dtype() == Float64);
  CHECK((of(Float32) + ones({}, {Float64})).dtype() == Float32);
  CHECK((of(Int64) + ones({}, {Float64})).dtype() == Float64);
  CHECK((of(UInt8) + 1).dtype() == UInt8);
  CHECK((of(Bool) + 1).dtype() == Int64);
  CHECK((of(Int64) * 0.5).dtype() == Float32);
  CHECK((of(Int64) / of(Int64)).dtype() == Float32);
  CHECK(exp(of(UInt8)).dtype() == Float32);
  CHECK(of(Bool).sum().dtype() == Int64);
  CHECK(ones({1}, {UInt8}).sum(0, true).dtype() == Int64);
  CHECK(values(of(Bool) + of(Bool)) == Numbers{1, 1});
  CHECK((of(Float64) * 0.1)[0].item() == 0.1);
  CHECK_ERROR(-of(Bool), "[neg] is not defined for bool");
  CHECK_ERROR(of(Int64) /= 2, "[/=] the result is float32");
  CHECK_ERROR(of(Int64).mean(), "[mean] the tensor is int64");
}

TEST_CASE("a gradient comes back in its leaf's dtype") {
  const Tensor narrow = tensor({2.0F}).requires_grad_();
  (narrow * tensor({3.0})).backward();
  CHECK(narrow.grad().dtype() == DType::Float32);
  CHECK(narrow.grad().item() == 3);
  CHECK_FALSE(narrow.to(DType::Int64).requires_grad());
}

TEST_CASE("integers stay exact") {
  constexpr std::int64_t kLarge = (std::int64_t{1} << 60) + 1;
  CHECK((tensor({kLarge}) + kLarge).sum().to_vector<std::int64_t>()[0] == 2 * kLarge);
  CHECK((tensor({INT64_MAX}) + 1).to_vector<std::int64_t>()[0] == INT64_MIN);
  CHECK(values(tensor<std::uint8_t>({44}) == 300) == Numbers{0});
  CHECK(full({1000}, 255, {DType::UInt8}).sum().item() == 255'000);
}

TEST_CASE("comparisons and argmax") {
  const Tensor x = tensor({1, 5, 3, 4, 2, 3}, {2, 3});
  CHECK(values(x < 3) == Numbers{1, 0, 0, 0, 1, 0});
  CHECK(values(x >= 3) == Numbers{0, 1, 1, 1, 0, 1});
  CHECK(values(x != x[0]) == Numbers{0, 0, 0, 1, 1, 0});
  CHECK(values(x.argmax(1)) == Numbers{1, 0});
  CHECK(values(argmax(x, 0)) == Numbers{1, 0, 0});
  CHECK(x.argmax(-1, true).shape() == Shape{2, 1});
  CHECK(zeros({0, 3}).argmax(1).shape() == Shape{0});
  CHECK_FALSE(equal(x, x.flatten()));
  CHECK_FALSE(equal(x, x + 1));
}

TEST_CASE("errors name the op and the values") {
  const Tensor x = zeros({2, 3});
  CHECK_ERROR(x + zeros({4}), "[add] shapes [2, 3] and [4] do not broadcast");
  CHECK_ERROR(x[0] += x, "[+=] shape [2, 3] does not broadcast to the target's [3]");
  CHECK_ERROR(matmul(x, x), "[matmul] shapes [2, 3] and [2, 3]");
  CHECK_ERROR(matmul(x, zeros({3, 1}, {DType::Float64})), "float32 and float64");
  CHECK_ERROR(linear(x, zeros({5, 3}), zeros({3})), "[linear] the bias has shape [3]");
  CHECK_ERROR(x.item(), "[item] shape [2, 3]");
  CHECK_ERROR(x.size(2), "[size] dimension 2 is out of range");
  CHECK_ERROR(x.sum({0, -2}), "names a dimension twice");
  CHECK_ERROR(zeros({2, 0}).argmax(1), "no elements");
  CHECK_ERROR(cat({x, zeros({2, 4})}), "[cat] tensor 1 is [2, 4]");
  CHECK_ERROR(stack({}), "[stack] the list of tensors is empty");
  CHECK_ERROR(x.grad() * 2, "[mul] the tensor is undefined");
  CHECK_ERROR(tensor({1}).requires_grad_(), "int64 has no gradient");
  CHECK_ERROR(x.set_grad(zeros({3})), "[set_grad] the gradient is float32 [3]");
}

TEST_CASE("tensors print as PyTorch's do") {
  const StateDict stored = reference("printed");
  for (const auto& [name, value] : section(stored, "value/")) {
    const auto expected = stored.at("text/" + name).to_vector<std::uint8_t>();
    CHECK(printed(value) == std::string(expected.begin(), expected.end()));
  }
  CHECK(printed(ones({1}).requires_grad_()) == "tensor([1.], requires_grad=True)");
  CHECK(printed(ones({1}).requires_grad_() * 2) == "tensor([2.], grad_fn=<mul>)");
  CHECK(printed({}) == "tensor(undefined)");
}
