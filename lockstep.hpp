#pragma once

// The whole public API.

#include <lockstep/autograd/factories.hpp>
#include <lockstep/autograd/grad_mode.hpp>
#include <lockstep/autograd/hooks.hpp>
#include <lockstep/autograd/ops.hpp>
#include <lockstep/autograd/state_dict.hpp>
#include <lockstep/autograd/tensor.hpp>
#include <lockstep/core/device.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/error.hpp>
#include <lockstep/core/scalar.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/core/threads.hpp>
#include <lockstep/data/dataset.hpp>
#include <lockstep/data/formats.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/distributed/data_parallel.hpp>
#include <lockstep/distributed/mean.hpp>
#include <lockstep/distributed/process_group.hpp>
#include <lockstep/distributed/run.hpp>
#include <lockstep/nn/activations.hpp>
#include <lockstep/nn/linear.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/module.hpp>
#include <lockstep/nn/sequential.hpp>
#include <lockstep/optim/optimizer.hpp>
#include <lockstep/optim/schedules.hpp>
#include <lockstep/optim/sgd.hpp>
