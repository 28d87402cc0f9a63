// Compares the CPU's kernels for matrix products with the definition, and with each other.

#include <cmath>
#include <thread>

#include <pthread.h>

#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cpu/gemm.hpp>
#include <lockstep/core/cpu/simd.hpp>

#include "support/instruction_sets.hpp"
#include "support/support.hpp"

using namespace lockstep;
using namespace lockstep::detail;
using namespace test;

namespace {

template <class T, class Out = T>
using Kernel = void (*)(const cpu::Gemm<T, Out>&);

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float> ? DType::Float32 : DType::BFloat16;

template <class T, class Out = T>
void tiled(const cpu::Gemm<T, Out>& gemm) {
  REQUIRE(cpu::try_tiled_gemm(gemm));
}

int dot_products_run = 0;

/// Runs the kernel for dot products where it applies, and counts that.
template <class T, class Out = T>
void dots_or_tiled(const cpu::Gemm<T, Out>& gemm) {
  if (!cpu::try_dot_gemm(gemm)) return tiled(gemm);
  ++dot_products_run;
}

bool has_bfloat16_instructions() {
#ifdef __x86_64__
  if (cpu::active_isa() == cpu::Isa::Avx512 && __builtin_cpu_supports("avx512bf16")) return true;
#endif
  test::skip("this CPU lacks AVX-512 BF16");
  return false;
}

/// Returns a b + bias for two batches, as `kernel` computes it. Also checks that it writes nothing
/// outside its result.
template <class T, class Out>
Tensor product_by(Kernel<T, Out> kernel, const Tensor& a, const Tensor& b, const Tensor& bias = {},
                  bool then_relu = false) {
  const Shape shape{a.size(0), a.size(1), b.size(2)};
  const Tensor padded = full({product(shape) + 32}, NAN, {kDTypeOf<Out>});
  Tensor out = padded.slice(0, 16, -16).view(shape);
  kernel({shape[1], shape[2], a.size(2), BlasMatrix<T>(array_of("test", a)),
          BlasMatrix<T>(array_of("test", b)),
          bias.defined() ? array_of("test", bias).data<float>() : nullptr,
          array_of("test", out).data<Out>(), then_relu, shape[0]});
  REQUIRE(isnan(cat({padded.slice(0, 0, 16), padded.slice(0, -16)})).all().item() == 1);
  return out;
}

/// Returns random small integers as float32. Their products and sums are exact in any order.
Tensor small_integers(const Shape& shape) { return randint(-4, 5, shape).to(DType::Float32); }

/// Returns a batch in four layouts: row-major and column-major, each with and without NaN padding.
std::vector<Tensor> layouts_of(const Tensor& x) {
  const auto spaced = [](const Tensor& y) {
    return full({y.size(0), y.size(1), y.size(2) + 3}, NAN, {y.dtype()}).slice(2, 1, -2).copy_(y);
  };
  const Tensor flipped = x.transpose(1, 2).clone();
  return {x, spaced(x), flipped.transpose(1, 2), spaced(flipped).transpose(1, 2)};
}

template <class T, class Out>
void check_product(Kernel<T, Out> kernel, const Tensor& a, const Tensor& b, Expected unusual = {}) {
  INFO(a.shape(), " times ", b.shape());
  const Tensor bias = small_integers({b.size(2)});
  const Tensor sums = (a.unsqueeze(3) * b.unsqueeze(1)).sum(2);
  const Tensor plain = sums.to(kDTypeOf<Out>);
  const Tensor shifted = (sums + bias).to(kDTypeOf<Out>);
  const std::vector<Tensor> rights = layouts_of(b.to(kDTypeOf<T>));
  for (const Tensor& left : layouts_of(a.to(kDTypeOf<T>))) {
    for (const Tensor& right : rights)
      REQUIRE(gap(product_by(kernel, left, right), plain, unusual) == 0);
    REQUIRE(gap(product_by(kernel, left, rights[0], bias), shifted, unusual) == 0);
    REQUIRE(gap(product_by(kernel, left, rights[2], bias, true), relu(shifted), unusual) == 0);
  }
}

template <class T, class Out>
void check_products(Kernel<T, Out> kernel) {
  const auto check = [&](std::int64_t batch, std::int64_t m, std::int64_t k, std::int64_t n) {
    check_product(kernel, small_integers({batch, m, k}), small_integers({batch, k, n}));
  };
  for (const std::int64_t m : {1, 2, 3, 4, 5, 6, 13}) {
    for (const std::int64_t n : {1, 8, 9, 32, 35, 79}) {
      for (const std::int64_t k : {1, 4, 35}) check(1, m, k, n);
    }
  }
  check(1, 7, 2051, 35);   // Several blocks along k.
  check(1, 2, 1026, 770);  // Several along both k and n.
  check(1, 301, 30, 20);   // Several strips of rows, which are packed if they are column-major.
  check(1, 30, 151, 203);  // If b is column-major, the transpose of this is computed.
  check(5, 7, 6, 19);
  check(2, 1, 40, 50);

  const Tensor a = small_integers({7, 5});
  const Tensor b = small_integers({5, 19});
  a[6][4].fill_(INFINITY);
  a[1][0].fill_(NAN);
  b[2][18].fill_(-INFINITY);
  check_product(kernel, a.unsqueeze(0), b.unsqueeze(0), {.non_finite = true});
}

template <class T, class Out>
void check_dot_products(Kernel<T, Out> kernel) {
  dot_products_run = 0;
  for (const std::int64_t few : {1, 2, 3, 4}) {
    for (const Shape& size : {Shape{few, 128, 9}, {6, 163, few}, {few, 17, 1}}) {
      const Tensor a = small_integers({2, size[0], size[1]});
      const Tensor b = small_integers({2, size[1], size[2]});
      a[1][0][16].fill_(NAN);
      check_product(kernel, a, b, {.non_finite = true});
    }
  }
  CHECK(dot_products_run > 0);

  const int threads_before = get_num_threads();
  const Tensor a = randn({3, 301, 700}).to(kDTypeOf<T>);
  const Tensor b = randn({3, 700, 1}).to(kDTypeOf<T>);
  dot_products_run = 0;
  set_num_threads(1);
  const Tensor alone = product_by(kernel, a, b);
  set_num_threads(4);
  CHECK(gap(product_by(kernel, a, b), alone) == 0);
  CHECK(dot_products_run == 2);
  set_num_threads(threads_before);
}

/// Checks that the tiled kernel's bits depend on neither threads, layout nor the other rows.
/// Returns the products.
template <class T>
StateDict check_same_bits() {
  const int threads_before = get_num_threads();
  manual_seed(0);
  StateDict products;
  for (const Shape& size :
       {Shape{1, 61, 1100, 131}, {3, 131, 1100, 21}, {40, 9, 70, 20}, {1, 15, 1100, 203}}) {
    const Tensor a = randn({size[0], size[1], size[2]}).to(kDTypeOf<T>);
    const Tensor b = randn({size[0], size[2], size[3]}).to(kDTypeOf<T>);
    const Tensor bias = randn({size[3]});
    const Kernel<T, float> kernel = tiled;
    set_num_threads(1);
    const Tensor alone = product_by(kernel, a, b, bias);
    CHECK(gap(product_by(kernel, a.slice(1, 5, 8), b, bias), alone.slice(1, 5, 8)) == 0);
    for (const int threads : {3, 4}) {
      set_num_threads(threads);
      CHECK(gap(product_by(kernel, a, b, bias), alone) == 0);
      CHECK(gap(product_by(tiled<T>, layouts_of(a)[3], layouts_of(b)[3], bias),
                alone.to(kDTypeOf<T>)) == 0);
    }
    products.insert(to_string(size), alone);
  }
  set_num_threads(threads_before);
  return products;
}

}  // namespace

TEST_CASE("each kernel for float32 products matches the definition") {
  check_products(cpu::plain_gemm<float>);
  check_products(cpu::tuned_gemm);
  test::with_each_isa(cpu::Isa::Avx2, [] { check_products(tiled<float>); });
}

TEST_CASE("the kernel for bfloat16 products matches the definition, and rounds only once") {
  if (!has_bfloat16_instructions()) return;
  check_products(tiled<BFloat16>);
  check_products(tiled<BFloat16, float>);
  check_same_bits<BFloat16>();
}

TEST_CASE("a matrix times a few vectors matches the definition, on any number of threads") {
  test::with_each_isa(cpu::Isa::Avx2, [] { check_dot_products(dots_or_tiled<float>); });
  if (!has_bfloat16_instructions()) return;
  check_dot_products(dots_or_tiled<BFloat16>);
  check_dot_products(dots_or_tiled<BFloat16, float>);
}

TEST_CASE("a tiled product's bits depend on neither threads, layout, other rows nor vector width") {
  std::vector<StateDict> results;
  test::with_each_isa(cpu::Isa::Avx2, [&] { results.push_back(check_same_bits<float>()); });
  if (results.size() == 2) CHECK(gap(results[0], results[1]) == 0);
}

TEST_CASE("bfloat16 products work without instructions for them") {
  const cpu::Isa before = cpu::active_isa();
  cpu::use_isa(std::min(before, cpu::Isa::Avx2));
  const Tensor x = small_integers({9, 300});
  const Tensor weight = small_integers({20, 300}).requires_grad_();
  const Tensor bias = small_integers({20});
  const Tensor exact = relu(linear(x, weight, bias));
  exact.sum().backward();
  const Tensor gradient = weight.grad();
  weight.set_grad({});
  const AutocastGuard autocast;
  const Tensor rounded = linear_relu(x, weight, bias);
  CHECK(gap(rounded, exact.to(DType::BFloat16)) == 0);
  rounded.sum().backward();
  CHECK(gap(weight.grad(), gradient) == 0);
  cpu::use_isa(before);
}

TEST_CASE("products and elementwise ops run on a thread with a small stack") {
  const auto multiply = [](void* result) -> void* {
    set_num_threads(1);
    const Tensor x = ones({4, 8}).requires_grad_();
    (matmul(x, ones({8, 4})).transpose(0, 1) * 2).sum().backward();
    *static_cast<double*>(result) = x.grad().sum().item();
    return nullptr;
  };
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  REQUIRE(pthread_attr_setstacksize(&small_stack, std::max<long>(64 << 10, PTHREAD_STACK_MIN)) ==
          0);
  pthread_t thread{};
  double result = 0;
  REQUIRE(pthread_create(&thread, &small_stack, multiply, &result) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&small_stack);
  CHECK(result == 256);
}

TEST_CASE("an elementwise op runs while its thread's other objects are being destroyed") {
  struct RunsLast {
    ~RunsLast() { *result = (*x * 2).sum().item(); }
    const Tensor* x;
    double* result;
  };
  const Tensor x = ones({4, 8});
  double result = 0;
  std::thread([&] {
    thread_local const RunsLast last{&x, &result};
    CHECK((x * 3).sum().item() == 96);
  }).join();
  CHECK(result == 64);
}
