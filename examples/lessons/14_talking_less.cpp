// Talking less: local SGD, and a low-rank communication hook
//
// Trains one model in five ways, and compares the bytes that a rank sends with what it learns.

#include <map>

#include "lesson.hpp"

using namespace lesson;

constexpr int kRanks = 4;
constexpr int kSteps = 96;
constexpr int kColumns = 1;  // The rank of the approximation, in the sense of linear algebra.

struct Result {
  Tensor weights;
  double bytes = 0, loss = 0, drift = 0;
};

/// Takes the steps, and calls `after_step` with the number of each.
void train(nn::Sequential& model, const dist::ProcessGroup& world, Result& result,
           const std::function<void(int)>& after_step) {
  optim::SGD optimizer(model.parameters(), {.lr = 0.2});
  for (int step = 1; step <= kSteps; ++step) {
    optimizer.zero_grad();
    loss_on(make_batch(128, step).share_of(world), model).backward();
    optimizer.step();
    result.drift = std::max(result.drift, drift(model, world));
    after_step(step);
  }
  result.weights = pack(model.parameters());
  result.loss = loss_on(make_batch(2048, 0), model).item();
}

/// Each rank steps by itself, and the ranks average their weights after every `period` steps.
Result local_sgd(int period, const dist::ProcessGroup& world) {
  nn::Sequential model = make_model(64, 2);
  Result result;
  train(model, world, result, [&](int step) {
    if (step % period != 0) return;
    const Tensor weights = pack(model.parameters());
    world.all_reduce(weights, dist::ReduceOp::Avg);
    unpack(weights, model.parameters());
    result.bytes += 4.0 * weights.numel();
  });
  return result;
}

/// Makes the columns of `p` orthonormal, by the method of Gram and Schmidt.
void orthonormalise(const Tensor& p) {
  for (int j = 0; j < p.size(1); ++j) {
    const Tensor column = p.select(1, j);
    for (int i = 0; i < j; ++i) column -= matmul(column, p.select(1, i)) * p.select(1, i);
    column /= square(column).sum().sqrt() + 1e-12;
  }
}

/// PowerSGD for one weight: sends its gradient as the product of two thin matrices, P and Q.
struct LowRank {
  Tensor sum(const Tensor& gradient, bool error_feedback, const dist::ProcessGroup& world) {
    if (!q.defined()) q = randn({gradient.size(1), kColumns});  // The ranks have the same seed.
    const Tensor m = left_out.defined() ? gradient + left_out : gradient;
    const Tensor p = matmul(m, q);
    world.all_reduce(p);
    orthonormalise(p);
    q = matmul(m.transpose(0, 1), p);
    if (error_feedback) left_out = m - matmul(p, q.transpose(0, 1));
    world.all_reduce(q);
    return matmul(p, q.transpose(0, 1));
  }

  Tensor q;         // It is kept, because the last step's Q is a good guess for this one's.
  Tensor left_out;  // The part of this rank's gradients that has not been sent yet.
};

enum class Hook : std::uint8_t { Exact, LowRank, WithErrorFeedback };

Result ddp_with(Hook kind, const dist::ProcessGroup& world) {
  nn::Sequential model = make_model(64, 2);
  const std::vector<Tensor> parameters = model.parameters();
  std::map<std::size_t, LowRank> compressors;
  Result result;
  const auto hook = [&](const dist::GradBucket& bucket, const dist::ProcessGroup& group) {
    // With a cap of 0, each parameter has a bucket of its own. Bucket 0 has the last one.
    const Tensor& parameter = parameters[parameters.size() - 1 - bucket.index];
    const Tensor gradient = bucket.gradients.slice(0, 0, parameter.numel()).view(parameter.shape());
    if (kind == Hook::Exact || parameter.dim() == 1) {
      group.all_reduce(gradient);
      result.bytes += 4.0 * gradient.numel();
    } else {
      gradient.copy_(
          compressors[bucket.index].sum(gradient, kind == Hook::WithErrorFeedback, group));
      result.bytes += 4.0 * kColumns * (gradient.size(0) + gradient.size(1));
    }
    return dist::PendingSum{};  // The bucket holds the sum already.
  };
  const dist::DistributedDataParallel ddp(model, world, {.bucket_cap_mb = 0, .comm_hook = hook});
  train(model, world, result, [](int) {});
  return result;
}

int main() {
  dist::spawn({.ranks = kRanks, .threads = 1}, [](dist::ProcessGroup& world) {
    const auto show = [&](const char* title, const Result& result) {
      if (world.rank() == 0)
        std::printf("%-30s %8.0f %10.3f %14.3f\n", title, result.bytes / 1e3, result.loss,
                    result.drift);
      return result;
    };
    if (world.rank() == 0) std::printf("%-30s kilobytes  test loss  largest drift\n", "");
    const Result exact = show("DDP", ddp_with(Hook::Exact, world));
    const Result every_step = show("Local SGD, period 1", local_sgd(1, world));
    const Result local = show("Local SGD, period 8", local_sgd(8, world));
    const Result lossy = show("Low rank", ddp_with(Hook::LowRank, world));
    const Result fed_back =
        show("Low rank, with error feedback", ddp_with(Hook::WithErrorFeedback, world));
    if (world.rank() != 0) return;

    std::printf("\n");
    claim(distance(every_step.weights, exact.weights) < 10 * kRounding,
          "averaging the weights after each step of plain SGD is the same as DDP");
    claim(local.bytes == exact.bytes / 8 && local.loss < 1.2 * exact.loss,
          "a period of 8 sends an eighth of the bytes, and the loss is within 20%");
    claim(exact.drift == 0 && local.drift > every_step.drift,
          "but the replicas drift apart between the averages");
    claim(fed_back.bytes < exact.bytes / 10 && fed_back.drift == 0,
          "the low-rank hook sends under a tenth, and the replicas stay identical");
    claim(fed_back.loss < 1.2 * exact.loss && lossy.loss > 1.2 * exact.loss,
          "its loss is within 20% with error feedback, and not without");
  });
  return exit_code;
}
