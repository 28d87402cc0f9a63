#pragma once

// Every file format that Lockstep reads or writes.

#include <lockstep/data/csv.hpp>
#include <lockstep/data/idx.hpp>
#include <lockstep/data/npy.hpp>
#include <lockstep/data/safetensors.hpp>
