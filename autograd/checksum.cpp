#include <cstring>

#include <lockstep/autograd/checksum.hpp>
#include <lockstep/autograd/graph.hpp>
#include <lockstep/core/cpu/simd.hpp>
#include <lockstep/core/hash.hpp>
#include <lockstep/core/kernels/kernels.hpp>

namespace lockstep {

using namespace detail;

// Checkpoint files store these checksums, so the algorithm must never change.
std::uint64_t checksum(const Tensor& tensor) {
  const Array& source = array_of("checksum", tensor);
  const Array array = kernels::contiguous(kernels::to(source, source.dtype(), Device::cpu()));
  std::uint64_t total = 0;
  for (const char letter : to_string(array.dtype()) + to_string(array.shape()))
    total = mix(total, letter);

  const std::span<const std::byte> bytes = array.host_bytes();
  const auto term = [bytes](std::size_t index, std::size_t length) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data() + 8 * index, length);
    return mix(word, index);
  };
  cpu::vectorized([term, words = bytes.size() / 8, &total] {
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < words; ++i) sum += term(i, 8);
    total += sum;
  });
  if (bytes.size() % 8 != 0) total += term(bytes.size() / 8, bytes.size() % 8);
  return total;
}

}  // namespace lockstep
