#include <lockstep/core/cuda/kernel_errors.hpp>
#include <lockstep/core/message.hpp>

namespace lockstep::detail::cuda {

KernelErrors::KernelErrors(CudaStream& compute) : compute_(compute) {
  compute.use();
  cuda::check(cudaMalloc(&slot_, sizeof(BadIndex)));
  clear();
}

void KernelErrors::clear() {
  cuda::check(cudaMemsetAsync(slot_, 0, sizeof(BadIndex), compute_.use()));
}

void KernelErrors::watch_other_ranks(const Array& flags) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(group_flags_, [](const auto& known) { return known.expired(); });
  group_flags_.push_back(flags.shared_storage());
}

void KernelErrors::read(void* host, const void* on_gpu, std::size_t bytes) {
  // Wait for the stream before copying. A copy to memory that is not pinned may block inside CUDA
  // until the earlier work is done, and no watchdog could interrupt it there.
  compute_.synchronize();
  cuda::check(cudaMemcpyAsync(host, on_gpu, bytes, cudaMemcpyDeviceToHost, compute_.use()));
  compute_.synchronize();
}

void KernelErrors::check() {
  BadIndex bad;
  read(&bad, slot_, sizeof(bad));
  if (bad.kind == BadIndex::kNone) return;
  clear();
  bad.raise();
}

void KernelErrors::check_other_ranks(const char* op) {
  const std::scoped_lock lock(mutex_);
  int found = BadIndex::kNone;
  for (const auto& known : group_flags_) {
    const auto flags = known.lock();
    if (!flags) continue;
    int kind = BadIndex::kNone;
    read(&kind, flags->data(), sizeof(kind));
    if (kind == BadIndex::kNone) continue;
    found = kind;
    cuda::check(cudaMemsetAsync(flags->data(), 0, sizeof(kind), compute_.use()));
  }
  if (found == BadIndex::kNone) return;
  if (found == BadIndex::kRecomputed)
    fail("[{}] nothing was saved, because recompute gave another result on one of the ranks", op);
  fail("[{}] nothing was saved, because a rank's kernel found {} out of range", op,
       found == BadIndex::kLabel         ? "a target of cross_entropy"
       : found == BadIndex::kNllLabel    ? "a target of nll_loss"
       : found == BadIndex::kProbability ? "a target of binary cross-entropy"
                                         : "an index");
}

}  // namespace lockstep::detail::cuda
