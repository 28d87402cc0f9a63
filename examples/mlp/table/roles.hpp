#pragma once

// Decides from the flags and the columns' names which column is the label, and how each is
// surveyed.

#include "survey.hpp"

namespace mlp {

struct Roles {
  std::size_t label = 0;
  std::vector<Role> of_column;
  std::vector<bool> is_categorical;  ///< Whether each column was given to --categorical.
};

/// Throws for a flag that names no column, for two columns with one name, and if the label was not
/// given and the names point to another column than the last.
Roles assign_roles(const TableFile& file, const TableOptions& options, bool regression);

/// Whether the name is plainly that of an id, as "customer_id", "OrderID" and "invoice no" are.
bool is_name_of_id(const std::string& name);
/// Whether the name might be that of an id, such as "userid", which ends as "paid" does.
bool may_be_name_of_id(const std::string& name);

}  // namespace mlp
