#include <lockstep/core/cuda/cuda_backend.hpp>

namespace lockstep::detail::cuda {
namespace {

thread_local bool capturing = false;

class CudaGraph final : public DeviceGraph {
 public:
  explicit CudaGraph(CudaBackend& backend) : backend_(backend) {}
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;
  ~CudaGraph() override {
    cudaSetDevice(backend_.gpu().index());
    if (runnable_ != nullptr) cudaGraphExecDestroy(runnable_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
  }

  void capture(cudaStream_t stream, const std::function<void()>& queue) {
    memory_ = backend_.allocator().start_reserving();
    // In the default mode, other threads too would be forbidden to allocate and to wait.
    cudaError_t status = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    std::exception_ptr error;
    if (status == cudaSuccess) {
      capturing = true;
      try {
        queue();
      } catch (...) {
        error = std::current_exception();
      }
      capturing = false;
      status = cudaStreamEndCapture(stream, &graph_);
    }
    backend_.allocator().stop_reserving();
    if (error) {
      cudaGetLastError();
      std::rethrow_exception(error);
    }
    check(status);
    // Without this flag, the collectives would lose the high priority of their stream.
    check(
        cudaGraphInstantiateWithFlags(&runnable_, graph_, cudaGraphInstantiateFlagUseNodePriority));
  }

  void launch() override {
    CudaStream& stream = backend_.compute_stream();
    // The graph's collectives must come after those that are queued already, on every rank alike.
    stream.wait(backend_.collective_stream().record());
    check(cudaGraphLaunch(runnable_, stream.use()));
    const Event end = stream.record();
    backend_.gpu().set_last_graph(end);
    backend_.collective_stream().wait(end);  // And later ones must come after the graph's.
  }

 private:
  CudaBackend& backend_;
  std::shared_ptr<void> memory_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t runnable_ = nullptr;
};

}  // namespace

bool is_capturing() { return capturing; }

std::unique_ptr<DeviceGraph> CudaBackend::capture(const std::function<void()>& queue) {
  auto graph = std::make_unique<CudaGraph>(*this);
  graph->capture(capturing_.use(), queue);
  return graph;
}

}  // namespace lockstep::detail::cuda
