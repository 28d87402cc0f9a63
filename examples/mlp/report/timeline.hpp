#pragma once

#include <string>

#include "profile.hpp"

namespace mlp::report {

/// The typical step as SVG. It fits the page's width, and is also a whole file by itself.
std::string draw_timeline(const Profile& profile, const std::string& caption);

}  // namespace mlp::report
