#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_map>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>
#include <lockstep/distributed/ddp/watched_parameters.hpp>
#include <lockstep/distributed/mesh/mesh_shard_spec.hpp>
#include <lockstep/optim/optimizer_state.hpp>

namespace lockstep::detail {
namespace {

constexpr const char* kDriftCheck = "check_replicas";

/// Arranges the bytes of a parameter on a GPU as a matrix and sums down its columns, so that only
/// the sums have to be read back. The number of columns is a prime, so the sums also change if two
/// rows of the parameter swap places.
Tensor column_sums(const Tensor& parameter) {
  constexpr std::int64_t kColumns = 1021;
  const Array bytes = kernels::contiguous(array_of(kDriftCheck, parameter)).as_bytes();
  const std::int64_t rows = bytes.numel() / kColumns;
  const Array sums = kernels::sum_to(
      kernels::reshape(bytes.slice(0, 0, rows * kColumns), {rows, kColumns}), {kColumns});
  kernels::update<functors::Add>(sums.slice(0, 0, bytes.numel() % kColumns),
                                 bytes.slice(0, rows * kColumns, bytes.numel() % kColumns));
  return wrap(sums);
}

/// Returns a hash of some evenly spaced elements, or 0 if they cannot be read at once.
std::uint64_t sample_elements(const Array& array) {
  constexpr std::int64_t kSamples = 16;
  if (!array.device().is_cpu() || !array.is_contiguous()) return 0;
  const std::span<const std::byte> bytes = array.host_bytes();
  const std::int64_t width = element_size(array.dtype());
  // An odd stride seldom stays in one column.
  const std::int64_t stride = (array.numel() / kSamples | 1) * width;
  std::uint64_t hash = 0;
  for (std::int64_t start = 0; start < std::ssize(bytes); start += stride) {
    std::uint64_t element = 0;
    std::memcpy(&element, &bytes[start], width);
    hash += mix(element, start);
  }
  return hash;
}

bool is_wrapped(const Tensor& parameter) {
  return leaf_of(kDriftCheck, parameter).observer != nullptr;
}

std::string_view last_writer_of(const Tensor& parameter) {
  return array_of(kDriftCheck, parameter).storage().last_writer();
}

}  // namespace

NamedChecksum PendingChecksum::read() const {
  NamedChecksum result = checksum;
  if (sums.defined()) result.value = lockstep::checksum(sums);
  return result;
}

bool WatchedParameters::Entry::is_active() const {
  if (!is_outside) return true;
  if (is_wrapped(tensor) || leaf_of(kDriftCheck, tensor).is_local) return false;
  return !idle || idle->was_written(tensor);
}

/// The library's optimizers write under their own names. Any other optimizer writes with the op
/// that it used in earlier steps. That cannot be told from loading weights if it is `copy_`.
bool WatchedParameters::Entry::was_stepped_last() const {
  const std::string_view last = last_writer_of(tensor);
  return last.ends_with("::step") || (last == writer && !last.empty() && last != "copy_");
}

std::optional<std::uint64_t> WatchedParameters::Entry::shard_settings() const {
  if (!holder.defined() || !shard_spec_of(holder)) return std::nullopt;
  return mix(leaf_of(kDriftCheck, holder).step_settings, std::bit_cast<std::uint64_t>(lr));
}

void WatchedParameters::add(const NamedTensor& parameter, bool is_replicated) {
  entries_.push_back({quote(parameter.first), parameter.second, entries_.size(), is_replicated});
}

bool WatchedParameters::contains(const Tensor& parameter) const {
  return std::ranges::any_of(entries_,
                             [&](const Entry& entry) { return entry.tensor.is_same(parameter); });
}

bool WatchedParameters::has_shards() const {
  return std::ranges::any_of(entries_,
                             [](const Entry& entry) { return entry.shard_settings().has_value(); });
}

void WatchedParameters::update() {
  // Forget the outside parameters that have no handles left but the two of their entry.
  std::erase_if(entries_, [](const Entry& entry) {
    return entry.is_outside && TensorAccess::impl(entry.tensor).use_count() <= 2;
  });
  std::unordered_map<const Leaf*, double> rates;
  for (const auto& optimizer : optimizers_of_this_thread()) {
    for (std::size_t i = 0; i < optimizer->parameters.size(); ++i) {
      rates[&leaf_of(kDriftCheck, optimizer->parameters[i])] =
          optimizer->groups[optimizer->progress[i].group].lr;
    }
    if (outside_group_) add_outside_parameters(optimizer->parameters);
  }
  for (Entry& entry : entries_) {
    entry.holder = gradient_holder(entry.tensor);
    const auto rate = rates.find(&leaf_of(kDriftCheck, entry.holder));
    if (rate != rates.end()) entry.lr = rate->second;
    entry.writer = last_writer_of(entry.tensor);
  }
}

/// These parameters have no names, and a rank may have optimizers that the others lack. So the
/// ranks recognise a parameter by its shape and its place in its optimizer.
void WatchedParameters::add_outside_parameters(const std::vector<Tensor>& parameters) {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Tensor& parameter = parameters[i];
    if (is_wrapped(parameter) || MeshShardSpec::find(MeshShardSpec::Kind::Flat, parameter) ||
        !MeshShardSpec::suits_replicas(parameter, *outside_group_) || contains(parameter))
      continue;
    Entry entry{
        .name = message("parameter {} of its optimizer, of shape {},", i, parameter.shape()),
        .tensor = parameter,
        .id = mix(parameters.size(), i),
        .is_outside = true};
    for (const std::int64_t size : parameter.shape()) entry.id = mix(entry.id, size);
    while (std::ranges::count(entries_, entry.id, &Entry::id) > 0) ++entry.id;
    // Beside wrapped parameters, it is trained with them. Otherwise it may be trained later, or by
    // one rank alone.
    if (!parameter.requires_grad() || std::ranges::none_of(parameters, is_wrapped))
      entry.idle.emplace(parameter);
    entries_.push_back(std::move(entry));
  }
}

std::uint64_t WatchedParameters::sample() const {
  std::uint64_t hash = 0;
  for (const Entry& entry : entries_) {
    if (!entry.is_active()) continue;
    hash = mix(hash, entry.shard_settings().value_or(std::bit_cast<std::uint64_t>(entry.lr)));
    if (entry.is_replicated) hash = mix(hash, sample_elements(array_of(kDriftCheck, entry.tensor)));
  }
  return hash;
}

std::vector<PendingChecksum> WatchedParameters::collect(bool of_last_step) const {
  std::vector<PendingChecksum> all;
  for (const Entry& entry : entries_) {
    if (!entry.is_active()) continue;
    if (const std::optional<std::uint64_t> settings = entry.shard_settings())
      all.push_back({{mix(entry.id, 0), *settings, "the update of " + entry.name, entry.lr}});
    if (!entry.is_replicated || (of_last_step && !entry.was_stepped_last())) continue;
    const bool on_cpu = entry.tensor.device().is_cpu();
    all.push_back({{mix(entry.id, 1), on_cpu ? checksum(entry.tensor) : 0, entry.name, entry.lr,
                    entry.is_outside},
                   on_cpu ? Tensor() : column_sums(entry.tensor)});
  }
  return all;
}

}  // namespace lockstep::detail
