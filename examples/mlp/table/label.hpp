#pragma once

// Stops a run whose label, or whose task, looks wrong. Each error names the flag that settles it.

#include "roles.hpp"

namespace mlp {

/// Throws if the last column was taken for the label, and is mostly empty or numbers the rows.
void check_guessed_label(const TableFile& file, const TableOptions& options, const Survey& survey,
                         std::size_t label);

/// Throws if the label's values do not look like classes, or if a class may have been read as
/// missing.
void check_classes(const TableFile& file, const TableOptions& options, const Survey& survey,
                   const Roles& roles);

}  // namespace mlp
