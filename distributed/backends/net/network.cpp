#include <mutex>

#include <lockstep/distributed/backends/net/network.hpp>

namespace lockstep::detail::net {

void keep_until_exit(const std::vector<Array>& arrays) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<Array>;
  const std::scoped_lock lock(mutex);
  kept->insert(kept->end(), arrays.begin(), arrays.end());
}

}  // namespace lockstep::detail::net
