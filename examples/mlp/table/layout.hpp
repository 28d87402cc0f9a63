#pragma once

// Finds from a table's first rows where its data starts, and what its columns are called.

#include <lockstep/data/csv.hpp>

#include "missing.hpp"

namespace mlp {

/// What is known about the header before the file is read.
struct HeaderClues {
  std::optional<bool> flag = {};                 ///< The value of --header.
  std::optional<bool> in_training = {};          ///< Whether the training file had a header.
  std::vector<std::string> expected_names = {};  ///< A first row with one of these is a header.
};

struct Layout {
  std::int64_t title_rows = 0;
  bool has_header = false;
  bool has_row_names = false;
  bool is_padded = false;
  std::vector<std::string> names;
  std::vector<bool> has_words;  ///< Whether each column has words in its first rows.
};

/// Reads the first rows of `csv`. Throws if there are none, or if the header is in doubt.
Layout find_layout(const std::string& path, lockstep::data::CsvReader& csv,
                   const MissingWords& missing, const HeaderClues& clues);

}  // namespace mlp
