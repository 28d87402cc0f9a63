#pragma once

// The list of all modules that exist. C++ cannot list an object's members, but a module that lies
// within the bytes of another must be one. That is how members are found that were never
// registered.

#include <lockstep/nn/module.hpp>

namespace lockstep::detail {

/// Returns all modules that exist, the oldest first. No other thread may make or destroy one.
std::vector<nn::Module*> live_modules();

/// Returns the modules that are data members of `module`. Registered children are on the heap, so
/// they are never among these. The result is empty unless `module` is a child or has been wrapped,
/// because its size is not known otherwise.
std::vector<nn::Module*> unregistered_members(const nn::Module& module);

/// Returns the parameters of such members, anywhere in the tree, unless the tree has them too.
/// Their names are descriptions, for error messages.
std::vector<NamedTensor> unregistered_parameters(const nn::Module& module);

}  // namespace lockstep::detail
