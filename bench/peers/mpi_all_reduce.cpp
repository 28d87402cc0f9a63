// Times an in-place MPI_Allreduce that sums float32 values, and prints the seconds.
//
//     mpirun -n 2 mpi-bench BYTES

#include <mpi.h>

#include "../timing.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::vector<float> values(bench::numbers(argc, argv, 1)[0] / sizeof(float));
  MPI_Init(&argc, &argv);
  const auto sum = [&] {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  };
  const double seconds = bench::seconds_for(sum, [](bool flag) {
    int found = flag ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &found, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    return found != 0;
  });
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) bench::print_seconds(seconds);
  MPI_Finalize();
}
