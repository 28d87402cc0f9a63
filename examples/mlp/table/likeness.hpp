#pragma once

#include "table_file.hpp"

namespace mlp {

/// Throws, naming the column, if the file to predict on is plainly not of the training kind: an
/// input is wholly empty, or holds mostly unknown categories. A model that saved no conventions
/// accepts every file, because nothing shows how usual either was in training.
void require_like_training(const TableFile& file, const Schema& schema);

}  // namespace mlp
