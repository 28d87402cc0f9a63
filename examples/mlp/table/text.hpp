#pragma once

// Brings the helpers that build messages into this program's namespace.

#include "../../common/text.hpp"

namespace mlp {

using common::concat;
using common::counted;
using common::excerpt;
using common::in_quotes;
using common::listed;
using common::printable;
using common::refuse;

}  // namespace mlp
