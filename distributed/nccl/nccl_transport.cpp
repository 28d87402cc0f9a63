#include <map>

#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/kernels.hpp>
#include <lockstep/distributed/nccl/communicator.hpp>
#include <lockstep/distributed/nccl/nccl_transport.hpp>

namespace lockstep::detail::nccl {
namespace {

using Starts = std::span<const std::int64_t>;

ncclDataType_t type_of(const Call& call) {
  switch (call.dtype) {
    case DType::Bool:
    case DType::UInt8: return ncclUint8;
    case DType::Int64: return ncclInt64;
    case DType::BFloat16: return ncclBfloat16;
    case DType::Float32: return ncclFloat32;
    case DType::Float64: break;
  }
  return ncclFloat64;
}

/// NCCL has no bool. As bytes, its sum is a maximum, which keeps them 0 or 1.
ncclRedOp_t reduction_of(const Call& call) {
  switch (call.reduction) {
    case dist::ReduceOp::Sum: return call.dtype == DType::Bool ? ncclMax : ncclSum;
    case dist::ReduceOp::Avg: return ncclAvg;
    case dist::ReduceOp::Min: return ncclMin;
    case dist::ReduceOp::Max: return ncclMax;
    case dist::ReduceOp::Product: break;
  }
  return ncclProd;
}

bool parts_are_equal(Starts starts) {
  for (std::size_t r = 0; r < starts.size(); ++r) {
    if (starts[r] != static_cast<std::int64_t>(r) * starts[1]) return false;
  }
  return true;
}

/// NCCL gathers and scatters only equal parts. Others are one rooted call for each, as one group.
template <class Rooted>
ncclResult_t for_each_part(const Array& whole, Starts starts, const Rooted& rooted) {
  ncclResult_t status = ncclGroupStart();
  if (status != ncclSuccess) return status;
  for (int r = 0; r + 1 < std::ssize(starts); ++r) {
    const std::int64_t count = starts[r + 1] - starts[r];
    if (count == 0 || (status != ncclSuccess && status != ncclInProgress)) continue;
    status = rooted(r, whole.data() + starts[r] * element_size(whole.dtype()), count);
  }
  const ncclResult_t ended = ncclGroupEnd();
  return status == ncclSuccess || status == ncclInProgress ? ended : status;
}

Array as_array(const ncclUniqueId& id) {
  return kernels::from_host(&id, {sizeof(id)}, DType::UInt8);
}

ncclUniqueId as_id(const Array& bytes) {
  ncclUniqueId id;
  kernels::to_host(bytes, &id);
  return id;
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(HostTransport& host, Device device, int rank, int size)
      : host_(host), backend_(cuda::CudaBackend::of(device)), rank_(rank), size_(size) {}

  Stream& stream(const Call& call) override {
    return call.is_message() ? link_for(call).stream : backend_.collective_stream();
  }

  void all_reduce(const Call& call, const Array& data) override {
    if (data.numel() == 0) return;
    everyone(call).run(call, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclAllReduce(data.data(), data.data(), data.numel(), type_of(call),
                           reduction_of(call), comm, stream);
    });
  }

  void broadcast(const Call& call, const Array& data) override {
    if (data.numel() == 0) return;
    everyone(call).run(call, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclBroadcast(data.data(), data.data(), data.numel(), type_of(call), call.peer, comm,
                           stream);
    });
  }

  void all_gather(const Call& call, const Array& part, const Array& whole, Starts starts) override {
    if (whole.numel() == 0) return;
    everyone(call).run(call, [&](ncclComm_t comm, cudaStream_t stream) {
      if (parts_are_equal(starts)) {
        return ncclAllGather(part.data(), whole.data(), part.numel(), type_of(call), comm, stream);
      }
      return for_each_part(whole, starts, [&](int root, std::byte* place, std::int64_t count) {
        return ncclBroadcast(root == rank_ ? part.data() : place, place, count, type_of(call), root,
                             comm, stream);
      });
    });
  }

  void reduce_scatter(const Call& call, const Array& whole, const Array& part,
                      Starts starts) override {
    if (whole.numel() == 0) return;
    everyone(call).run(call, [&](ncclComm_t comm, cudaStream_t stream) {
      if (parts_are_equal(starts)) {
        return ncclReduceScatter(whole.data(), part.data(), part.numel(), type_of(call),
                                 reduction_of(call), comm, stream);
      }
      return for_each_part(whole, starts, [&](int root, std::byte* place, std::int64_t count) {
        return ncclReduce(place, root == rank_ ? part.data() : nullptr, count, type_of(call),
                          reduction_of(call), root, comm, stream);
      });
    });
  }

  void send(const Call& call, const Array& data) override {
    if (data.numel() == 0) return;
    pair(call).run(call, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclSend(data.data(), data.numel(), type_of(call), kReceiver, comm, stream);
    });
  }

  void recv(const Call& call, const Array& data) override {
    if (data.numel() == 0) return;
    pair(call).run(call, [&](ncclComm_t comm, cudaStream_t stream) {
      return ncclRecv(data.data(), data.numel(), type_of(call), kSender, comm, stream);
    });
  }

  void finish() override {
    // Shutting down waits for the peers, so all go through the links in one order.
    if (everyone_) everyone_->finish();
    for (auto& [ends, link] : links_) {
      if (link.communicator) link.communicator->finish();
    }
  }

 private:
  static constexpr int kSender = 0;
  static constexpr int kReceiver = 1;

  /// Each direction between two ranks has its own stream and communicator. On a shared stream,
  /// two ranks that both send before they receive would wait for each other for ever.
  struct Link {
    explicit Link(cuda::Gpu& gpu) : stream(gpu) {}

    cuda::CudaStream stream;
    std::optional<Communicator> communicator;
  };

  Link& link_for(const Call& call) {
    const std::scoped_lock lock(links_mutex_);
    const auto ends =
        call.kind == Call::Kind::Send ? std::pair(rank_, call.peer) : std::pair(call.peer, rank_);
    return links_.try_emplace(ends, backend_.gpu()).first->second;
  }

  Communicator& everyone(const Call& call) {
    if (everyone_) return *everyone_;
    const Array id = as_array(rank_ == 0 ? Communicator::new_id() : ncclUniqueId{});
    Call from_rank_0 = call;
    from_rank_0.peer = 0;
    host_.broadcast(from_rank_0, id);
    return everyone_.emplace(backend_.gpu(), backend_.collective_stream(), host_, call, as_id(id),
                             rank_, size_);
  }

  Communicator& pair(const Call& call) {
    Link& link = link_for(call);
    if (link.communicator) return *link.communicator;
    const bool sending = call.kind == Call::Kind::Send;
    const Array id = as_array(sending ? Communicator::new_id() : ncclUniqueId{});
    if (sending) {
      host_.send(call, id);
    } else {
      host_.recv(call, id);
    }
    return link.communicator.emplace(backend_.gpu(), link.stream, host_, call, as_id(id),
                                     sending ? kSender : kReceiver, 2);
  }

  HostTransport& host_;
  cuda::CudaBackend& backend_;
  int rank_;
  int size_;
  std::optional<Communicator> everyone_;
  std::mutex links_mutex_;
  std::map<std::pair<int, int>, Link> links_;  // By sender and receiver.
};

}  // namespace

std::unique_ptr<Transport> connect(HostTransport& host, Device device, int rank, int size) {
  return std::make_unique<NcclTransport>(host, device, rank, size);
}

}  // namespace lockstep::detail::nccl
