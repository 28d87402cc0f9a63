#include <cmath>
#include <map>

#include <lockstep/core/cuda/cuda_backend.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/backends/nccl/communicator.hpp>
#include <lockstep/distributed/backends/nccl/launch_lock.hpp>
#include <lockstep/distributed/backends/nccl/nccl_transport.hpp>

namespace lockstep::detail::nccl {
namespace {

ncclDataType_t type_of(const CollectiveDesc& desc) {
  switch (desc.dtype) {
    case DType::Bool:
    case DType::UInt8: return ncclUint8;
    case DType::Int64: return ncclInt64;
    case DType::BFloat16: return ncclBfloat16;
    case DType::Float32: return ncclFloat32;
    case DType::Float64: break;
  }
  return ncclFloat64;
}

/// NCCL has no bool type, so bools travel as bytes. Their sum is computed as a maximum, which keeps
/// them 0 or 1.
ncclRedOp_t reduction_of(const CollectiveDesc& desc) {
  switch (desc.reduction) {
    case dist::ReduceOp::Sum: return desc.dtype == DType::Bool ? ncclMax : ncclSum;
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

bool is_ok(ncclResult_t status) { return status == ncclSuccess || status == ncclInProgress; }

/// Makes the NCCL calls `make(0)` to `make(count - 1)` as one NCCL group, which launches them
/// together.
template <class Make>
ncclResult_t in_nccl_group(int count, const Make& make) {
  ncclResult_t status = ncclGroupStart();
  if (status != ncclSuccess) return status;
  for (int i = 0; i < count && is_ok(status); ++i) status = make(i);
  const ncclResult_t ended = ncclGroupEnd();
  return is_ok(status) ? ended : status;
}

/// NCCL's all-gather and reduce-scatter need parts of equal size. For unequal parts, this makes one
/// `rooted` call, a broadcast or a reduce, for each rank's part.
template <class Rooted>
Communicator::Enqueue for_each_part(const Array& whole, Starts given, Rooted rooted) {
  return [rooted, first = whole.data(), size = element_size(whole.dtype()),
          starts = std::vector(given.begin(), given.end())](ncclComm_t comm, cudaStream_t stream) {
    return in_nccl_group(static_cast<int>(starts.size()) - 1, [&](int root) {
      const std::int64_t count = starts[root + 1] - starts[root];
      return count == 0 ? ncclSuccess
                        : rooted(root, first + starts[root] * size, count, comm, stream);
    });
  };
}

/// Returns true for a floating-point minimum or maximum. NCCL may drop a NaN in those, whereas the
/// CPU transports keep it.
bool may_drop_nan(const CollectiveDesc& desc) {
  return is_floating_point(desc.dtype) &&
         (desc.reduction == dist::ReduceOp::Min || desc.reduction == dist::ReduceOp::Max);
}

class NcclTransport final : public BackendTransport {
 public:
  NcclTransport(ControlChannel& control, Device device, const std::string& advice)
      : control_(control),
        backend_(cuda::CudaBackend::of(device)),
        context_{backend_.gpu(), backend_.collective_stream(), control, advice} {}

  Stream& stream(const CollectiveDesc& /*desc*/) override { return context_.stream; }

  void all_reduce(const CollectiveDesc& desc, const Array& data) override {
    if (data.numel() == 0) return;
    keeping_nan(
        desc, data, data, [this](const CollectiveDesc& c, const Array& in, const Array& out) {
          run_reduction(
              c, [c, in = in.data(), out = out.data(), count = in.numel()](auto comm, auto stream) {
                return ncclAllReduce(in, out, count, type_of(c), reduction_of(c), comm, stream);
              });
        });
  }

  void broadcast(const CollectiveDesc& desc, const Array& data) override {
    if (data.numel() == 0) return;
    launch(desc, [desc, buffer = data.data(), count = data.numel()](auto comm, auto stream) {
      return ncclBroadcast(buffer, buffer, count, type_of(desc), desc.peer, comm, stream);
    });
  }

  void all_gather(const CollectiveDesc& desc, const Array& part, const Array& whole,
                  Starts starts) override {
    if (whole.numel() == 0) return;
    const ncclDataType_t type = type_of(desc);
    std::byte* const own = part.data();
    if (parts_are_equal(starts)) {
      return launch(desc, [=, all = whole.data(), count = part.numel()](auto comm, auto stream) {
        return ncclAllGather(own, all, count, type, comm, stream);
      });
    }
    const auto from_root = [=, rank = rank_](int root, std::byte* buffer, std::int64_t count,
                                             auto comm, auto stream) {
      return ncclBroadcast(root == rank ? own : buffer, buffer, count, type, root, comm, stream);
    };
    launch(desc, for_each_part(whole, starts, from_root));
  }

  void reduce_scatter(const CollectiveDesc& desc, const Array& whole, const Array& part,
                      Starts starts) override {
    if (whole.numel() == 0) return;
    keeping_nan(desc, whole, part, [&](const CollectiveDesc& c, const Array& in, const Array& out) {
      std::byte* const own = out.data();
      if (parts_are_equal(starts)) {
        return run_reduction(
            c, [c, own, all = in.data(), count = out.numel()](auto comm, auto stream) {
              return ncclReduceScatter(all, own, count, type_of(c), reduction_of(c), comm, stream);
            });
      }
      const auto to_root = [c, own, rank = rank_](int root, std::byte* buffer, std::int64_t count,
                                                  auto comm, auto stream) {
        return ncclReduce(buffer, root == rank ? own : nullptr, count, type_of(c), reduction_of(c),
                          root, comm, stream);
      };
      run_reduction(c, for_each_part(in, starts, to_root));
    });
  }

  void send(const CollectiveDesc& desc, const Array& data) override {
    if (data.numel() == 0) return;
    launch(desc, [desc, from = data.data(), count = data.numel(), peer = 1 - rank_in_pair(desc)](
                     auto comm, auto stream) {
      return ncclSend(from, count, type_of(desc), peer, comm, stream);
    });
  }

  void recv(const CollectiveDesc& desc, const Array& data) override {
    if (data.numel() == 0) return;
    launch(desc, [desc, to = data.data(), count = data.numel(), peer = 1 - rank_in_pair(desc)](
                     auto comm, auto stream) {
      return ncclRecv(to, count, type_of(desc), peer, comm, stream);
    });
  }

  void finish() override {
    // A shutdown waits for the peers, so all ranks must shut their communicators down in the same
    // order.
    if (group_communicator_) group_communicator_->finish();
    for (auto& [peer, communicator] : pair_communicators_) communicator.finish();
  }

 private:
  void launch(const CollectiveDesc& desc, Communicator::Enqueue enqueue) {
    const LaunchLock lock = acquire_launch_lock(control_, desc);
    (desc.is_point_to_point() ? pair_communicator(desc) : group_communicator(desc))
        .run(desc, std::move(enqueue));
  }

  /// Runs `reduction`, and all-reduces the ranks' kernel error flags in the same launch. So every
  /// rank learns of an error in the data that it received. See core/cuda/kernel_errors.hpp.
  void run_reduction(const CollectiveDesc& desc, Communicator::Enqueue reduction) {
    launch(desc, [reduction = std::move(reduction), flag = backend_.errors().flag(),
                  flags = error_flags(desc.device)](ncclComm_t comm, cudaStream_t stream) {
      return in_nccl_group(2, [&](int i) {
        return i == 0 ? reduction(comm, stream)
                      : ncclAllReduce(flag, flags, 1, ncclInt32, ncclMax, comm, stream);
      });
    });
  }

  /// Returns the communicator of the whole group, and creates it at the first collective.
  Communicator& group_communicator(const CollectiveDesc& desc) {
    if (group_communicator_) return *group_communicator_;
    const ncclUniqueId own = rank_ == 0 ? Communicator::new_id(context_) : ncclUniqueId{};
    const ncclUniqueId id = control_.all_gather_value(desc, own)[0];
    return group_communicator_.emplace(context_, desc, id, rank_, control_.members.size());
  }

  /// Returns the communicator for sends and receives with `desc.peer`. Each pair of ranks has its
  /// own, because creating the group's communicator needs ranks that take no part in the message.
  Communicator& pair_communicator(const CollectiveDesc& desc) {
    if (const auto found = pair_communicators_.find(desc.peer); found != pair_communicators_.end())
      return found->second;
    const bool sending = desc.kind == CollectiveDesc::Kind::Send;
    const ncclUniqueId id =
        sending ? Communicator::new_id(context_) : control_.recv_value<ncclUniqueId>(desc);
    if (sending) control_.send_value(desc, id);
    return pair_communicators_.try_emplace(desc.peer, context_, desc, id, rank_in_pair(desc), 2)
        .first->second;
  }
  int rank_in_pair(const CollectiveDesc& desc) const { return rank_ < desc.peer ? 0 : 1; }

  /// Calls `reduce(desc, in, out)`. If that may drop a NaN, this also reduces a mask of the NaNs,
  /// and writes them back into `out`.
  template <class Reduce>
  void keeping_nan(const CollectiveDesc& desc, const Array& in, const Array& out,
                   const Reduce& reduce) {
    if (!may_drop_nan(desc)) return reduce(desc, in, out);
    const Array own_nans = Array::empty(in.shape(), DType::Bool, in.device());
    const Array all_nans = Array::empty(out.shape(), DType::Bool, in.device());
    kernels::map({functors::NotEqual{}}, in.dtype(), {in, in}, own_nans);
    context_.stream.wait(backend_.compute_stream().record());
    CollectiveDesc any = desc;
    any.dtype = DType::Bool;
    any.reduction = dist::ReduceOp::Max;
    reduce(any, own_nans, all_nans);
    reduce(desc, in, out);
    backend_.compute_stream().wait(context_.stream.record());
    kernels::map({functors::Where{}}, out.dtype(), {all_nans, Scalar(NAN), out}, out);
    // Callers wait only for the collective stream, so that stream must wait for the kernel above.
    context_.stream.wait(backend_.compute_stream().record());
  }

  std::byte* error_flags(Device device) {
    if (!error_flags_.defined()) {
      error_flags_ = kernels::full({sizeof(int)}, 0, DType::UInt8, device);
      context_.stream.wait(backend_.compute_stream().record());
      backend_.errors().watch_other_ranks(error_flags_);
    }
    return error_flags_.data();
  }

  ControlChannel& control_;
  cuda::CudaBackend& backend_;
  Communicator::Context context_;
  int rank_ = control_.members.rank;
  Array error_flags_;
  // The launch lock guards these two.
  std::optional<Communicator> group_communicator_;
  std::map<int, Communicator> pair_communicators_;  // By peer.
};

}  // namespace

std::unique_ptr<Transport> connect(ControlChannel& control, Device device,
                                   const std::string& advice) {
  return std::make_unique<NcclTransport>(control, device, advice);
}

}  // namespace lockstep::detail::nccl
