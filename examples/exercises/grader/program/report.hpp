#pragma once

// Writes a grade for a student to read, or for a class's autograder.

#include <string>

#include "grader/program/grading.hpp"

namespace course {

std::string as_text(const Grade& grade);
/// docs/teaching.md describes the fields.
std::string as_json(const Grade& grade);

}  // namespace course
