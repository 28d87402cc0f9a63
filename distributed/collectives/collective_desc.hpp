#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/array.hpp>
#include <lockstep/core/batch_record.hpp>
#include <lockstep/distributed/process_group.hpp>

namespace lockstep::detail {

/// Describes one collective, send or receive. The ranks exchange these descriptions as plain bytes,
/// and compare them before any tensor changes.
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
  /// Describes an operation that the user called at `where`. `data` is undefined if it has no
  /// tensor.
  CollectiveDesc(Kind kind, const Array& data, const std::source_location& where);
  /// Describes one of the library's own operations. Errors show its `purpose` instead of a place in
  /// the source.
  CollectiveDesc(Kind kind, const Array& data, std::string_view purpose);

  bool is_point_to_point() const { return kind == Kind::Send || kind == Kind::Recv; }

  Kind kind = Kind::Barrier;
  dist::ReduceOp reduction = dist::ReduceOp::Sum;
  DType dtype = DType::Float32;
  Device device;  ///< Only its type is compared.
  int peer = 0;   ///< The root of a broadcast, or the other rank of a send or receive.
  Shape shape;
  /// Distinguishes collectives that otherwise look alike, such as two gradient buckets of one size.
  std::uint64_t tag = 0;
  /// The batch that this rank is working on. It is compared among the ranks that have one.
  std::optional<BatchRecord> batch;
  /// A small value that this rank sends to the others along with the description. It is not
  /// compared.
  std::uint32_t payload = 0;

  // These fields are only for error messages and traces.
  /// The collective's position among those of its group, from 1.
  std::int64_t number = 0;
  std::uint32_t line = 0;
  /// The source file, or the purpose if `line` is 0.
  std::array<char, 84> origin{};
};
static_assert(std::is_trivially_copyable_v<CollectiveDesc>);

/// Returns a name such as "all_reduce".
const char* name_of(CollectiveDesc::Kind kind);
/// Returns a text such as "all_reduce(Sum) of float32 [4] at train.cpp:12".
std::string to_string(const CollectiveDesc& desc);
/// Returns a text such as "rank 2" or "ranks 0-3, 7". `ranks` must be sorted.
std::string list_ranks(const std::vector<int>& ranks);
/// Formats each rank's text for an error message. Ranks with the same text share a line.
std::string table_by_rank(const std::map<int, std::string>& texts);

constexpr std::uint64_t kNoDigest = 0;
/// Returns a hash of the fields that the ranks compare, so equal digests mean that they agree. A
/// description with a batch gets `kNoDigest`, because each rank's shard of the batch must differ.
std::uint64_t digest_of(const CollectiveDesc& desc);

/// Throws a CollectiveError unless all ranks describe the same collective on the same batch. Every
/// rank has the same `descs`, so every rank throws the same error.
void require_agreement(std::span<const CollectiveDesc> descs);

}  // namespace lockstep::detail
