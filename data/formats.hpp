#pragma once

/// \file
/// Includes every function that reads or writes a file format.

#include <lockstep/data/csv.hpp>
#include <lockstep/data/idx.hpp>
#include <lockstep/data/npy.hpp>
#include <lockstep/data/safetensors.hpp>
#include <lockstep/data/write_file.hpp>
