#include <algorithm>
#include <map>
#include <sstream>

#include <lockstep/core/message.hpp>
#include <lockstep/distributed/collectives/collective_desc.hpp>
#include <lockstep/distributed/collectives/named_checksums.hpp>

namespace lockstep::detail {
namespace {

using ChecksumsByRank = std::map<int, NamedChecksum>;

std::string explain_mismatch(const ChecksumsByRank& checksums, const char* remedy) {
  const NamedChecksum& first = checksums.begin()->second;
  std::map<int, std::string> rates;
  for (const auto& [rank, own] : checksums) rates[rank] = message("{}", own.lr);
  if (std::ranges::any_of(checksums, [&](const auto& own) { return own.second.lr != first.lr; })) {
    return "its learning rate differs, so give all ranks the same schedule, and give "
           "ReduceLROnPlateau a metric of all ranks, such as a dist::Mean:" +
           table_by_rank(rates);
  }
  if (!first.is_outside) return remedy;
  return "it is outside the wrapper, which does not average its gradient; register it in the "
         "wrapped module with add_parameter or add_module, or call dist::mark_local if it is meant "
         "to differ";
}

}  // namespace

std::string to_lines(const std::vector<NamedChecksum>& checksums) {
  std::string lines;
  for (const auto& [id, value, name, lr, is_outside] : checksums)
    lines += message("{} {} {} {:d} {}\n", id, value, lr, is_outside, name);
  return lines;
}

std::optional<std::string> find_mismatch(const std::vector<std::string>& lines_by_rank,
                                         const char* remedy) {
  std::vector<std::uint64_t> ids;
  std::map<std::uint64_t, ChecksumsByRank> by_id;
  for (int rank = 0; rank < std::ssize(lines_by_rank); ++rank) {
    std::istringstream lines(lines_by_rank[rank]);
    lines.imbue(std::locale::classic());
    for (NamedChecksum next; lines >> next.id >> next.value >> next.lr >> next.is_outside &&
                             std::getline(lines >> std::ws, next.name);) {
      if (!by_id.contains(next.id)) ids.push_back(next.id);
      by_id[next.id][rank] = next;
    }
  }
  for (const std::uint64_t id : ids) {
    const NamedChecksum& first = by_id[id].begin()->second;
    std::vector<int> like_first;
    std::vector<int> others;
    for (const auto& [rank, own] : by_id[id])
      (own.value == first.value ? like_first : others).push_back(rank);
    if (others.empty()) continue;
    return message("{} on {} is not as on {}; {}", first.name, list_ranks(others),
                   list_ranks(like_first), explain_mismatch(by_id[id], remedy));
  }
  return std::nullopt;
}

}  // namespace lockstep::detail
