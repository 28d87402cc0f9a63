// The GPU's optimizer step, which updates many parameters in one launch. Each parameter is split
// into tiles. The kernel's argument is a table that tells a block which parameter its tile is in.

#include <lockstep/core/cuda/launch.cuh>

namespace lockstep::detail::cuda {
namespace {

constexpr int kThreadElements = 4;
constexpr std::int64_t kTileElements = std::int64_t{kThreadElements} * kBlockThreads;

template <class T>
struct Table {
  static constexpr int kCapacity = 80;  // A kernel's arguments must fit in 4 KiB.

  struct Entry {
    StepPointers<T> pointers;
    std::int64_t count;
    std::int64_t first_tile;
  };

  Entry entries[kCapacity];
  int size = 0;
  std::int64_t tiles = 0;
};

/// One element of a parameter, with its gradient and its optimizer state.
template <class T>
struct StepValues {
  T parameter, gradient, first, second;
};

template <class Rule, class T>
__global__ void step_kernel(DynamicArg<Rule> dynamic_rule, Table<T> table) {
  const Rule rule = dynamic_rule.get();
  int owner = 0;
  for (std::int64_t tile = blockIdx.x; tile < table.tiles; tile += gridDim.x) {
    while (owner + 1 < table.size && table.entries[owner + 1].first_tile <= tile) ++owner;
    const auto entry = table.entries[owner];
    const std::int64_t start = (tile - entry.first_tile) * kTileElements;
    const std::int64_t end =
        start + kTileElements < entry.count ? start + kTileElements : entry.count;
    const StepPointers<T>& at = entry.pointers;
    const auto load = [&](std::int64_t i) {
      return StepValues<T>{at.parameter[i], at.gradient[i], Rule::kStates > 0 ? at.first[i] : 0,
                           Rule::kStates > 1 ? at.second[i] : 0};
    };
    const auto update = [&](std::int64_t i, StepValues<T> own) {
      StepPointers<T>{&own.parameter, &own.gradient, &own.first, &own.second}.step(rule, 0);
      at.parameter[i] = own.parameter;
      if (Rule::kStates > 0) at.first[i] = own.first;
      if (Rule::kStates > 1) at.second[i] = own.second;
    };
    for_each_loaded<kThreadElements, std::int64_t>(start + threadIdx.x, end, kBlockThreads, load,
                                                   update);
  }
}

/// Updates the slots whose dtype is `T`, with one launch each time that the table fills up.
template <class T, class Rule>
void step_slots_of_type(CudaBackend& backend, const DynamicArg<Rule>& rule,
                        std::span<const StepSlot> slots) {
  Table<T> table{};
  const auto launch = [&] {
    if (table.tiles > 0) launch_for_tiles(backend, table.tiles, step_kernel<Rule, T>, rule, table);
    table.size = 0;
    table.tiles = 0;
  };
  for (const StepSlot& slot : slots) {
    if (slot.parameter.dtype() != dtype_for<T>()) continue;
    table.entries[table.size++] = {StepPointers<T>::of(slot), slot.parameter.numel(), table.tiles};
    table.tiles += divide_up(slot.parameter.numel(), kTileElements);
    if (table.size == Table<T>::kCapacity) launch();
  }
  launch();
}

}  // namespace

void CudaBackend::optimizer_step(const StepRule& rule, std::span<const StepSlot> slots) {
  const auto launch = [&](const auto& chosen) {
    step_slots_of_type<float>(*this, chosen, slots);
    step_slots_of_type<double>(*this, chosen, slots);
  };
  std::visit(launch, rule);
}

}  // namespace lockstep::detail::cuda
