#pragma once

#include <array>
#include <bit>

#include <lockstep/autograd/shard_spec.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/step_rules.hpp>

namespace lockstep::detail {

/// Adds `rule` to the hash of the rules that a shard has been stepped with. The ranks compare that
/// hash, because shards that are stepped with different settings have no replicas to drift from.
inline void record_step_settings(const Tensor& parameter, const StepRule& rule) {
  if (!shard_spec_of(parameter)) return;
  std::uint64_t& hash = leaf_of("step", parameter).step_settings;
  const auto add = [&](const auto& known) {
    using Words = std::array<std::uint64_t, sizeof(known.value) / sizeof(double)>;
    for (const std::uint64_t word : std::bit_cast<Words>(known.value)) hash = mix(hash, word);
  };
  std::visit(add, rule);
}

}  // namespace lockstep::detail
