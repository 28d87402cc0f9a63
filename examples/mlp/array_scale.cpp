#include "array_scale.hpp"

#include <algorithm>
#include <cmath>

#include "table/text.hpp"

namespace mlp {
namespace {

using namespace lockstep;

/// Returns the samples' largest absolute values in rising order, without zeros.
std::vector<double> sorted_peaks(const Tensor& inputs) {
  const std::int64_t samples = std::min<std::int64_t>(inputs.size(0), 1000);
  std::vector<double> peaks;
  for (std::int64_t i = 0; i < samples; ++i) {
    double peak = 0;
    for (const double value : inputs[i * inputs.size(0) / samples].to_vector<double>())
      peak = std::max(peak, std::abs(value));
    if (peak > 0 && std::isfinite(peak)) peaks.push_back(peak);
  }
  std::ranges::sort(peaks);
  return peaks;
}

}  // namespace

std::optional<std::array<int, 2>> magnitudes_of(const Tensor& inputs) {
  const std::vector<double> peaks = sorted_peaks(inputs);
  if (peaks.empty()) return std::nullopt;
  const auto exponent = [](double peak) { return static_cast<int>(std::lround(std::log2(peak))); };
  const std::size_t tail = peaks.size() / 100;
  return std::array{exponent(peaks[tail]), exponent(peaks[peaks.size() - 1 - tail])};
}

bool are_pixels(const Tensor& inputs) {
  constexpr std::int64_t kSmallPicture = 256;
  constexpr int kBright = 7;
  if (inputs.dtype() != DType::UInt8) return false;
  if (inputs.dim() <= 2 && inputs[0].numel() < kSmallPicture) return false;
  const auto magnitudes = magnitudes_of(inputs);
  return magnitudes && (*magnitudes)[1] >= kBright;
}

void require_same_scale(const std::string& path, const Tensor& inputs,
                        const std::optional<std::array<int, 2>>& magnitudes) {
  constexpr double kMaxFactor = 8;
  if (!magnitudes) return;
  const std::vector<double> peaks = sorted_peaks(inputs);
  if (peaks.empty()) return;
  const double median = peaks[peaks.size() / 2];
  const double low = std::ldexp(1.0, (*magnitudes)[0]);
  const double high = std::ldexp(1.0, (*magnitudes)[1]);
  if (median >= low / kMaxFactor && median <= high * kMaxFactor) return;
  refuse(path, "is on another scale: a typical sample reaches ", median,
         ", but the training samples reach about ", median < low ? low : high,
         "; scale it as they were");
}

}  // namespace mlp
