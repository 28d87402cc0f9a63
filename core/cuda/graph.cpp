// Captures and launches CUDA graphs.

#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/cuda/graph.hpp>

namespace lockstep::detail::cuda {
namespace {

class CudaGraph;
/// The graph that this thread is capturing, or null.
thread_local CudaGraph* capturing = nullptr;

class CudaGraph final : public DeviceGraph, NonCopyable {
 public:
  explicit CudaGraph(CudaBackend& backend) : backend_(backend) {}
  ~CudaGraph() override {
    cudaSetDevice(backend_.gpu().index());
    if (executable_ != nullptr) cudaGraphExecDestroy(executable_);
    if (graph_ != nullptr) cudaGraphDestroy(graph_);
  }

  void capture(cudaStream_t stream, const std::function<void()>& queue) {
    memory_ = backend_.allocator().start_reserving();
    // Use thread-local mode. The default mode would also forbid other threads to allocate or wait.
    cudaError_t status = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    std::exception_ptr error;
    if (status == cudaSuccess) {
      capturing = this;
      try {
        queue();
      } catch (...) {
        error = std::current_exception();
      }
      capturing = nullptr;
      status = cudaStreamEndCapture(stream, &graph_);
    }
    backend_.allocator().stop_reserving();
    if (error) {
      cudaGetLastError();
      std::rethrow_exception(error);
    }
    check(status);
    // Without this flag, the collectives would lose the high priority of their stream.
    check(cudaGraphInstantiateWithFlags(&executable_, graph_,
                                        cudaGraphInstantiateFlagUseNodePriority));
  }

  void keep(std::shared_ptr<const void> resource) { resources_.push_back(std::move(resource)); }

  void launch() override {
    CudaStream& stream = backend_.compute_stream();
    // Every rank must run its collectives in the same order. So the graph, which may contain some,
    // waits for those that are already queued.
    stream.wait(backend_.collective_stream().record());
    check(cudaGraphLaunch(executable_, stream.use()));
    const Event end = stream.record();
    backend_.gpu().set_last_graph(end);
    backend_.collective_stream().wait(end);  // Later collectives wait for the graph.
  }

 private:
  CudaBackend& backend_;
  std::shared_ptr<void> memory_;
  std::vector<std::shared_ptr<const void>> resources_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

bool is_capturing() { return capturing != nullptr; }

void keep_for_captured_graph(std::shared_ptr<const void> resource) {
  if (capturing != nullptr) capturing->keep(std::move(resource));
}

std::unique_ptr<DeviceGraph> CudaBackend::capture(const std::function<void()>& queue) {
  auto graph = std::make_unique<CudaGraph>(*this);
  graph->capture(capturing_.use(), queue);
  return graph;
}

}  // namespace lockstep::detail::cuda
