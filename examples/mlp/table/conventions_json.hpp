#pragma once

// Stores a schema's conventions in a model's description. docs/tables.md describes the keys.

#include <nlohmann/json_fwd.hpp>

#include "schema.hpp"

namespace mlp {

/// Adds the key "conventions" to `table`, if the schema has any.
void write_conventions(const Schema& schema, nlohmann::json& table);
/// Reads that key if it is there. The schema must have its columns already. Throws
/// `std::invalid_argument` or an error of the JSON library if the key is damaged.
void read_conventions(const nlohmann::json& table, Schema& schema);

}  // namespace mlp
