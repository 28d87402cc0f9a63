#pragma once

#include <string>

namespace lockstep::detail::os {

/// Returns the text of a short file that only this user can read. A missing file is first created
/// with `text`, and so is its folder. If several hosts do that at once, all get the same text.
/// Throws if that fails, or if the file is not private.
std::string read_or_create_private_file(const std::string& path, const std::string& text);

}  // namespace lockstep::detail::os
