#pragma once

#include <string>

#include "profile.hpp"

namespace common::report {

/// Draws the typical step as SVG. The picture stretches to the page's width, and it is also a valid
/// SVG file by itself.
std::string draw_timeline(const Profile& profile, const std::string& caption);

}  // namespace common::report
