#pragma once

#include "corpus.hpp"
#include "flags.hpp"
#include "model.hpp"

namespace gpt {

/// Trains `net`, which is on this rank's device, and saves it if --save asks for that. Returns
/// the trained weights on rank 0, whole and on the CPU. Returns nothing on the other ranks, and if
/// a signal has stopped the run.
std::optional<lockstep::StateDict> train(const Flags& flags, const Corpus& corpus, Model& net,
                                         const lockstep::dist::ProcessGroup& world);

/// Prints the loss of `net` on the held-out text. All ranks must call it.
void evaluate(const Flags& flags, const Corpus& corpus, Model& net,
              const lockstep::dist::ProcessGroup& world);

}  // namespace gpt
