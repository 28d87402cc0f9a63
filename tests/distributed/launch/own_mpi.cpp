// A small MPI solver, whose tasks all diffuse heat along a rod. All but the first also train a
// model of one time step, on the solver's own buffers, and through a communicator of their own.

#include <cmath>
#include <cstdio>
#include <vector>

#include <lockstep/lockstep.hpp>
#include <lockstep/mpi.hpp>

using namespace lockstep;

namespace {

/// This task's cells, with a copy of each neighbour's nearest one at the ends.
struct Rod {
  explicit Rod(int task) : now(6 + task), next(now.size() - 2) {}

  void step(int task, int tasks, int time) {
    for (std::size_t i = 1; i + 1 < now.size(); ++i)
      now[i] = next[i - 1] + std::sin(static_cast<double>(i * i) * time + task);
    const int left = (task + tasks - 1) % tasks, right = (task + 1) % tasks;
    MPI_Sendrecv(&now[1], 1, MPI_DOUBLE, left, 0, &now.back(), 1, MPI_DOUBLE, right, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(&now.end()[-2], 1, MPI_DOUBLE, right, 0, now.data(), 1, MPI_DOUBLE, left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (std::size_t i = 0; i < next.size(); ++i)
      next[i] = 0.2 * now[i] + 0.5 * now[i + 1] + 0.2 * now[i + 2];
  }

  std::vector<double> now, next;
};

constexpr int kSteps = 200;

void solve_and_train(Rod& rod, int task, int tasks, MPI_Comm trainers) {
  const dist::Job job = dist::init(trainers, {.device = DeviceType::CPU});
  nn::Linear net(3, 1);
  net.to(DType::Float64);
  dist::DistributedDataParallel model(net, job.world());
  optim::SGD optimizer(net.parameters(), {.lr = 0.05});
  const std::int64_t cells = std::ssize(rod.next);
  const Tensor windows = from_blob(rod.now.data(), {cells, 3}, {.strides = Shape{1, 1}});
  const Tensor target = from_blob(rod.next.data(), {cells, 1});
  rod.step(task, tasks, 0);
  for (int time = 1; time < kSteps; ++time) {
    const Tensor loss = mse_loss(model(windows), target);
    rod.step(task, tasks, time);  // This overwrites both buffers before backward.
    optimizer.zero_grad();
    model.backward(loss, cells);
    optimizer.step();
  }
  const std::vector<double> weights = net.parameters()[0].to_vector<double>();
  std::printf("rank %d of %d learned %.2f %.2f %.2f\n", job.world().rank(), job.world().size(),
              weights[0], weights[1], weights[2]);
}

}  // namespace

int main(int argc, char** argv) try {
  int threads = 0, task = 0, tasks = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threads);
  MPI_Comm_rank(MPI_COMM_WORLD, &task);
  MPI_Comm_size(MPI_COMM_WORLD, &tasks);
  MPI_Comm trainers = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, task == 0 ? MPI_UNDEFINED : 1, -task, &trainers);

  Rod rod(task);
  if (trainers == MPI_COMM_NULL) {
    for (int time = 0; time < kSteps; ++time) rod.step(task, tasks, time);
  } else {
    solve_and_train(rod, task, tasks, trainers);
    MPI_Comm_free(&trainers);
  }
  // Every task may then join a job, and MPI is still the program's.
  const double members = dist::init(MPI_COMM_WORLD, {.device = DeviceType::CPU}).world().sum(1);
  MPI_Barrier(MPI_COMM_WORLD);
  if (task == 0) std::printf("then %g ranks\n", members);
  return MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
