#pragma once

// Reading the JSON files of a model's folder.

#include <algorithm>
#include <vector>

#include <nlohmann/json.hpp>

#include "../common/text.hpp"
#include "text_file.hpp"

namespace gpt {

using Json = nlohmann::json;

/// Returns what `read` makes of the JSON in the file `path`. If the file is damaged, or an entry is
/// missing or has the wrong type, the error names the file.
template <class Read>
auto read_json(const std::string& path, const Read& read) {
  try {
    return read(Json::parse(read_text(path)));
  } catch (const Json::exception& error) {
    common::refuse(path, "is damaged: ", common::printable(error.what()));
  }
}

/// Throws if `object`, which is from the file `path`, has `key` with a value that is not
/// `supported`.
inline void require_setting(const std::string& path, const Json& object, const std::string& key,
                            const std::vector<Json>& supported) {
  if (!object.contains(key) || std::ranges::count(supported, object[key]) > 0) return;
  const Json& value = object[key];
  common::refuse(path, "sets ", key, " to ",
                 common::excerpt(value.is_structured() ? "{...}" : value.dump()), ", but only ",
                 supported[0].dump(), " is supported");
}

}  // namespace gpt
