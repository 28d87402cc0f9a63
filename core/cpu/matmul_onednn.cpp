// `onednn_product` through the matmul primitive. oneDNN 3 plans to remove dnnl_sgemm, and on Arm
// that is only a reference loop. A primitive is slow to create, so each thread caches its own.

#include <array>
#include <map>

#include <oneapi/dnnl/dnnl.hpp>

#include <lockstep/core/cpu/onednn.hpp>
#include <lockstep/core/threads.hpp>

namespace lockstep::detail::cpu {
namespace {

struct Primitive {
  dnnl::matmul matmul;
  std::unordered_map<int, dnnl::memory> arguments;
};

dnnl::memory::desc describe(std::int64_t rows, std::int64_t columns, bool column_major,
                            std::int64_t pitch) {
  return {{rows, columns},
          dnnl::memory::data_type::f32,
          column_major ? dnnl::memory::dims{1, pitch} : dnnl::memory::dims{pitch, 1}};
}

Primitive make_primitive(const Gemm<float>& gemm, bool accumulate, const dnnl::engine& engine) {
  const dnnl::memory::desc a = describe(gemm.m, gemm.k, gemm.a.column_major, gemm.a.pitch);
  const dnnl::memory::desc b = describe(gemm.k, gemm.n, gemm.b.column_major, gemm.b.pitch);
  const dnnl::memory::desc out = describe(gemm.m, gemm.n, false, gemm.n);
  dnnl::post_ops post_ops;
  if (accumulate) post_ops.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(post_ops);
#if DNNL_VERSION_MAJOR == 2
  const dnnl::matmul::primitive_desc plan({a, b, out}, attributes, engine);
#else
  const dnnl::matmul::primitive_desc plan(engine, a, b, out, attributes);
#endif
  return {dnnl::matmul(plan),
          {{DNNL_ARG_SRC, {a, engine, DNNL_MEMORY_NONE}},
           {DNNL_ARG_WEIGHTS, {b, engine, DNNL_MEMORY_NONE}},
           {DNNL_ARG_DST, {out, engine, DNNL_MEMORY_NONE}}}};
}

}  // namespace

dnnl_status_t onednn_product(const Gemm<float>& gemm, bool accumulate) {
  constexpr std::size_t kMaxPrimitives = 256;
  using Key = std::array<std::int64_t, 9>;
  try {
    thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    thread_local dnnl::stream stream(engine);
    thread_local std::map<Key, Primitive> primitives;

    const auto& [m, n, k, a, b, bias, out, then_relu, batch] = gemm;
    // The key includes the thread count, because a primitive fixes that when it is created.
    const Key key{
        m, n, k, a.column_major, a.pitch, b.column_major, b.pitch, accumulate, get_num_threads()};
    auto found = primitives.find(key);
    if (found == primitives.end()) {
      if (primitives.size() == kMaxPrimitives) primitives.clear();
      found = primitives.emplace(key, make_primitive(gemm, accumulate, engine)).first;
    }
    auto& [matmul, arguments] = found->second;
    arguments[DNNL_ARG_SRC].set_data_handle(const_cast<float*>(a.data));
    arguments[DNNL_ARG_WEIGHTS].set_data_handle(const_cast<float*>(b.data));
    arguments[DNNL_ARG_DST].set_data_handle(out);
    matmul.execute(stream, arguments);
    stream.wait();
    return dnnl_success;
  } catch (const dnnl::error& error) {
    return error.status;
  }
}

}  // namespace lockstep::detail::cpu
