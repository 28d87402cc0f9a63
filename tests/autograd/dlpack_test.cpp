// Exchanging tensors with Eigen and PyTorch.

#include "support/subprocess.hpp"

#ifdef LOCKSTEP_HAS_EXCHANGE
#include <Eigen/Core>

#include <lockstep/dlpack.hpp>

using namespace lockstep;
using namespace test;

TEST_CASE("Eigen and Lockstep work on each other's memory") {
  Eigen::MatrixXd matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  const Tensor view = from_blob(matrix.data(), {2, 3}, {.strides = Shape{1, matrix.outerStride()}});
  CHECK(values(view) == Numbers{1, 2, 3, 4, 5, 6});
  view[0] *= 10;
  CHECK(matrix(0, 2) == 30);

  const Tensor product = view.matmul(view.transpose(0, 1));
  Eigen::Map<Eigen::Matrix<double, 2, 2, Eigen::RowMajor>> mapped(product.span<double>().data());
  CHECK(mapped(0, 1) == matrix.row(0).dot(matrix.row(1)));
  mapped(1, 0) = -1;
  CHECK(product[1][0].item() == -1);
}

TEST_CASE(
    "a DLPack tensor keeps its memory, layout and dtype, and a wrong one stays the caller's") {
  for (const DType dtype :
       {DType::Bool, DType::UInt8, DType::Int64, DType::BFloat16, DType::Float64}) {
    const Tensor original = arange(6).to(dtype).view({2, 3}).transpose(0, 1).slice(0, 1, 3);
    const Tensor copy = from_dlpack(to_dlpack(original));
    CHECK(copy.dtype() == dtype);
    CHECK(copy.data<const void>() == original.data<const void>());
    CHECK(values(copy) == values(original));
  }
  CHECK(from_dlpack(to_dlpack(full({}, 3))).item() == 3);
  DLManagedTensor* half = to_dlpack(ones({2}));
  half->dl_tensor.dtype.bits = 16;
  CHECK_ERROR(from_dlpack(half), "16 bits");
  half->deleter(half);
}

TEST_CASE("PyTorch and Lockstep share tensors through DLPack") {
  const Outcome found = run({"sh", "-c", "dirname \"$(readlink -e \"$(command -v torchrun)\")\""});
  if (found.out == ".\n") return skip("torchrun, and so PyTorch, is not on the PATH");
  const Outcome outcome =
      run({found.out.lines().at(0) + "/python", "-B", source_path("tests/autograd/dlpack_peer.py"),
           program_path("libdlpack-plugin.so"), "cpu"});
  CHECK_MESSAGE(outcome.code == 0, outcome.err);
  CHECK(outcome.out == "shared both ways\n");
}
#else
TEST_CASE("other libraries and Lockstep work on each other's memory") {
  test::skip("the headers of DLPack and Eigen are not installed");
}
#endif
