#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// A collective's fingerprint. Ranks compare these, as plain bytes of host memory, before any
/// tensor changes.
struct CollectiveDesc {
  enum class Kind : std::uint8_t {
    AllReduce,
    Broadcast,
    AllGather,
    ReduceScatter,
    Barrier,
    Split,
    Send,
    Recv,
    Step
  };

  CollectiveDesc() = default;
  /// `data` is undefined for a call without a tensor.
  CollectiveDesc(Kind kind, const Array& data, const std::source_location& where);
  /// For the library's own collectives, which say what they are for instead of where they are.
  CollectiveDesc(Kind kind, const Array& data, std::string_view purpose);

  /// Between two ranks, and not a collective.
  bool is_point_to_point() const { return kind == Kind::Send || kind == Kind::Recv; }

  Kind kind = Kind::Barrier;
  dist::ReduceOp reduction = dist::ReduceOp::Sum;
  DType dtype = DType::Float32;
  Device device;  ///< Only its type is compared.
  int peer = 0;   ///< The root, the destination or the source.
  Shape shape;
  /// Tells apart calls that only look alike, such as two gradient buckets of one size.
  std::uint64_t tag = 0;
  /// Compared among the ranks that have one.
  std::optional<BatchRecord> batch;
  /// Not compared: a few bits that the ranks tell each other with the call.
  std::uint32_t payload = 0;

  // Only for messages.
  std::int64_t number = 0;
  std::uint32_t line = 0;
  std::array<char, 84> origin{};
};
static_assert(std::is_trivially_copyable_v<CollectiveDesc>);

const char* name_of(CollectiveDesc::Kind kind);
/// "all_reduce(Sum) of float32 [4] at train.cpp:12"
std::string to_string(const CollectiveDesc& desc);
/// "rank 2", or "ranks 0-3, 7".
std::string list_ranks(const std::vector<int>& ranks);

constexpr std::uint64_t kNoDigest = 0;
/// A hash of all that ranks compare, so that calls with equal digests belong together. A call with
/// a batch has none, since each rank's share must differ.
std::uint64_t digest_of(const CollectiveDesc& desc);

/// Throws the same CollectiveError on every rank unless all their calls belong together.
void require_agreement(std::span<const CollectiveDesc> descs);

}  // namespace lockstep::detail
