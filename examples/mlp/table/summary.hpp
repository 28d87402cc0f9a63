#pragma once

#include <string>
#include <vector>

namespace mlp {

/// Returns a line for each column, with its name and how it was read. A wide table gets fewer.
std::vector<std::string> summarise_columns(const std::vector<std::string>& names,
                                           const std::vector<std::string>& readings,
                                           std::size_t label);

}  // namespace mlp
