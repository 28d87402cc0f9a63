// One launch steps many parameters: each is cut into tiles, and a table says whose a tile is.

#include <lockstep/core/cuda/launch.cuh>

namespace lockstep::detail::cuda {
namespace {

constexpr std::int64_t kTileElements = std::int64_t{4} * kBlockThreads;

template <class T>
struct Table {
  static constexpr int kCapacity = 80;  // A kernel's arguments may take 4 KiB.

  struct Entry {
    T* parameter;
    const T* gradient;
    T* velocity;
    std::int64_t count;
    std::int64_t first_tile;
    bool first_step;
  };

  Entry entries[kCapacity];
  int size = 0;
  std::int64_t tiles = 0;
};

template <class T>
__global__ void sgd_kernel(SgdRule<T> rule, Table<T> table) {
  int owner = 0;
  for (std::int64_t tile = blockIdx.x; tile < table.tiles; tile += gridDim.x) {
    while (owner + 1 < table.size && table.entries[owner + 1].first_tile <= tile) ++owner;
    const auto entry = table.entries[owner];
    const std::int64_t start = (tile - entry.first_tile) * kTileElements;
    for (std::int64_t i = start + threadIdx.x; i < entry.count && i < start + kTileElements;
         i += kBlockThreads) {
      if (entry.velocity == nullptr) {
        rule.step(entry.parameter[i], entry.gradient[i]);
      } else {
        rule.step(entry.parameter[i], entry.gradient[i], entry.velocity[i], entry.first_step);
      }
    }
  }
}

template <class T>
void step_those_of_type(CudaBackend& backend, const SgdRule<T>& rule,
                        std::span<const SgdSlot> slots) {
  Table<T> table{};
  const auto launch = [&] {
    if (table.tiles > 0) launch_for_tiles(backend, table.tiles, sgd_kernel<T>, rule, table);
    table.size = 0;
    table.tiles = 0;
  };
  for (const SgdSlot& slot : slots) {
    if (slot.parameter.dtype() != dtype_for<T>()) continue;
    table.entries[table.size++] = {slot.parameter.data<T>(),
                                   slot.gradient.data<T>(),
                                   slot.velocity.defined() ? slot.velocity.data<T>() : nullptr,
                                   slot.parameter.numel(),
                                   table.tiles,
                                   slot.first_step};
    table.tiles += divide_up(slot.parameter.numel(), kTileElements);
    if (table.size == Table<T>::kCapacity) launch();
  }
  launch();
}

}  // namespace

void CudaBackend::sgd_step(const SgdRule<double>& rule, std::span<const SgdSlot> slots) {
  step_those_of_type(*this, rule.as<float>(), slots);
  step_those_of_type(*this, rule, slots);
}

}  // namespace lockstep::detail::cuda
