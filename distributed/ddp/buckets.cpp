#include <cmath>

#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/core/message.hpp>
#include <lockstep/distributed/ddp/buckets.hpp>

namespace lockstep::detail {
namespace {

constexpr double kBytesPerMb = 1 << 20;
constexpr double kFirstBucketMb = 1;

/// Each view starts on a cache line, for the vector loads of the kernels that use it.
std::int64_t padded(std::int64_t elements) { return (elements + 15) / 16 * 16; }

}  // namespace

void Bucket::receive_sum() {
  const Tensor result = sum->work ? sum->work->wait() : wrap(flat);
  const Tensor total = sum->decode ? sum->decode(result) : result;
  sum.reset();
  if (!total.defined() || total.shape() != flat.shape()) {
    fail("[DistributedDataParallel] the comm_hook gave {} for a bucket of shape {}",
         total.defined() ? "shape " + to_string(total.shape()) : "nothing", flat.shape());
  }
  kernels::copy(array_of("comm_hook", total), flat);  // Without a hook, it is there already.
}

void Bucket::divide(const std::vector<double>& divisors) const {
  const auto by = [](const Array& values, double divisor) {
    if (divisor == 0 || divisor == 1) return;
    // Multiplying is faster, and by a power of two it gives the same bits.
    if (int exponent = 0; std::frexp(divisor, &exponent) == 0.5)
      return kernels::update<functors::Mul>(values, Scalar(1 / divisor));
    kernels::update<functors::Div>(values, Scalar(divisor));
  };
  // They differ only where a parameter was unused, or cleared part-way through an accumulation.
  const double first = divisors[members[0].parameter];
  if (std::ranges::all_of(members, [&](const Member& m) { return divisors[m.parameter] == first; }))
    return by(flat, first);
  for (const auto& [index, view] : members) by(view, divisors[index]);
}

std::vector<Bucket> make_buckets(const std::vector<Tensor>& parameters, double cap_mb,
                                 std::uint64_t owner_tag) {
  std::vector<Bucket> buckets;
  std::vector<std::int64_t> lengths;
  std::uint64_t layout_tag = mix(0, owner_tag);
  const auto has_room_for = [&](const Tensor& parameter) {
    const Tensor& first = parameters[buckets.back().members[0].parameter];
    const double cap = buckets.size() == 1 ? std::min(cap_mb, kFirstBucketMb) : cap_mb;
    return first.dtype() == parameter.dtype() && first.device() == parameter.device() &&
           static_cast<double>(lengths.back() * element_size(first.dtype())) < cap * kBytesPerMb;
  };
  for (std::size_t i = parameters.size(); i-- > 0;) {
    if (!parameters[i].requires_grad()) continue;
    if (buckets.empty() || !has_room_for(parameters[i])) {
      buckets.emplace_back();
      lengths.push_back(0);
    }
    buckets.back().members.push_back({i, {}});
    lengths.back() += padded(parameters[i].numel());
    layout_tag = mix(layout_tag, i);
  }

  for (std::size_t b = 0; b < buckets.size(); ++b) {
    Bucket& bucket = buckets[b];
    const Tensor& first = parameters[bucket.members[0].parameter];
    bucket.flat = kernels::full({lengths[b]}, 0, first.dtype(), first.device());
    for (std::int64_t start = 0; auto& [index, view] : bucket.members) {
      const Tensor& parameter = parameters[index];
      view = kernels::reshape(bucket.flat.slice(0, start, parameter.numel()), parameter.shape());
      start += padded(parameter.numel());
    }
    bucket.call = CollectiveDesc(CollectiveDesc::Kind::AllReduce, bucket.flat,
                                 message("gradient bucket {} of model {} (layout {:08x})", b,
                                         owner_tag, static_cast<std::uint32_t>(layout_tag)));
    bucket.call.tag = mix(layout_tag, b);
  }
  return buckets;
}

}  // namespace lockstep::detail
