#pragma once

#include <string>

namespace mlp::report {

/// Writes beside the file and then renames, so that a failure leaves the old one as it was. A link
/// is followed, and permissions are kept. Throws a std::system_error.
void replace_file(const std::string& path, const std::string& content);

}  // namespace mlp::report
