#include "traffic.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <optional>
#include <utility>

#include <dlfcn.h>
#include <unistd.h>

#include "machine.hpp"

namespace sim {
namespace {

constexpr std::int64_t kSectorBytes = 32;

struct TrafficCounts {
  std::map<std::string, Traffic> by_name;
  std::map<const void*, Traffic> by_kernel;
};
std::optional<TrafficCounts> traffic_counts;

std::int64_t bytes_in(const std::unordered_map<std::uintptr_t, std::uint64_t>& masks) {
  std::int64_t sectors = 0;
  for (const auto& [place, mask] : masks) sectors += std::popcount(mask);
  return sectors * kSectorBytes;
}

/// Looks a kernel up in the program's symbols, and drops its namespaces and its parameters.
std::string name_of_kernel(const void* kernel) {
  Dl_info program{};
  dladdr(kernel, &program);
  std::array<char, 4096> line{};
  std::snprintf(line.data(), line.size(), "addr2line -fCe /proc/%d/exe %tx", getpid(),
                static_cast<const char*>(kernel) - static_cast<const char*>(program.dli_fbase));
  std::FILE* output = popen(line.data(), "r");  // NOLINT(cert-env33-c)
  if (output == nullptr || std::fgets(line.data(), line.size(), output) == nullptr)
    fault("addr2line could not name a kernel");
  pclose(output);
  std::string name = line.data();
  for (const char* part : {"void ", "(anonymous namespace)::", "lockstep::detail::", "cuda::",
                           "functors::", "(Formula::Part)", "(NormalizationJob::Step)"}) {
    for (std::size_t at = name.find(part); at != std::string::npos; at = name.find(part))
      name.erase(at, std::strlen(part));
  }
  return name.substr(0, name.find_first_of("(\n"));
}

}  // namespace

std::map<std::string, Traffic> traffic_of(const std::function<void()>& work) {
  std::unique_lock lock(machine().mutex);
  traffic_counts.emplace();
  lock.unlock();
  work();
  lock.lock();
  TrafficCounts counts = std::exchange(traffic_counts, std::nullopt).value_or(TrafficCounts{});
  for (const auto& [kernel, traffic] : counts.by_kernel)
    counts.by_name[name_of_kernel(kernel)] += traffic;
  return counts.by_name;
}

bool is_counting_traffic() { return traffic_counts.has_value(); }

void count_launch(const char* name, std::int64_t bytes) {
  ++machine().counters.launches;
  if (traffic_counts) traffic_counts->by_name[name] += {1, bytes, bytes};
}

void SectorCounter::access(const void* instruction, std::uintptr_t address, std::size_t bytes,
                           bool write) {
  auto& [executions, requests] = instructions_[instruction];
  if (requests.size() == executions) requests.emplace_back();
  std::vector<std::uintptr_t>& request = requests[executions++];
  for (auto sector = address / kSectorBytes; sector * kSectorBytes < address + bytes; ++sector) {
    if (std::find(request.rbegin(), request.rend(), sector) != request.rend()) continue;
    request.push_back(sector);
    requested_ += kSectorBytes;
    (write ? written_ : read_)[sector / 64] |= std::uint64_t{1} << sector % 64;
  }
}

void SectorCounter::next_lane() {
  for (auto& [address, instruction] : instructions_) instruction.executions = 0;
}

void SectorCounter::end_round() {
  if (!instructions_.empty()) instructions_.clear();
}

void SectorCounter::report(const void* kernel) const {
  if (traffic_counts)
    traffic_counts->by_kernel[kernel] += {1, bytes_in(read_) + bytes_in(written_), requested_};
}

}  // namespace sim
