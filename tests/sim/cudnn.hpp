#pragma once

// What the files of the simulated cuDNN share. It has only the part of the graph API that a single
// two-dimensional convolution needs. Where the real library would return an error, or where its
// manual promises nothing, this one reports a fault.

#include <array>
#include <cstring>
#include <span>

#include <cudnn_graph.h>

#include "machine.hpp"

struct cudnnContext {  // NOLINT(readability-identifier-naming): cuDNN's header names it.
  int device;
  cudaStream_t stream = nullptr;
};

namespace sim::dnn {

using Name = cudnnBackendAttributeName_t;
using Kind = cudnnBackendDescriptorType_t;
using ValueType = cudnnBackendAttributeType_t;
using Pair = std::array<std::int64_t, 2>;
using Four = std::array<std::int64_t, 4>;

struct Tensor {
  std::int64_t id, alignment;
  cudnnDataType_t type;
  Four sizes, strides;

  std::int64_t elements() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
};

/// What an operation computes. `x` is the input or its gradient, and likewise `w` and `y`.
struct Convolution {
  Kind pass;
  Tensor x, w, y;
  Pair padding, stride, dilation;
  bool flips_kernel;
  double alpha, beta;
};

struct Engine {
  std::vector<cudnnBackendNumericalNote_t> notes;
  std::int64_t channel_multiple = 1;  ///< It refuses a plan for any other numbers of channels.
  std::int64_t workspace_bytes = 0;
};

struct Descriptor {
  struct Attribute {
    ValueType type;
    std::vector<std::byte> bytes = {};
    std::weak_ptr<const Descriptor> descriptor = {};
  };

  Kind kind;
  bool finalized = false;
  std::map<Name, Attribute> attributes = {};
  // Finalizing fills these in, from the attributes. Each kind of descriptor has only some of them.
  Convolution convolution = {};
  const Engine* engine = nullptr;
  int device = -1;

  template <class T>
  std::vector<T> values(Name name) const {
    const std::vector<std::byte>& bytes = attributes.at(name).bytes;
    std::vector<T> result(bytes.size() / sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    std::memcpy(static_cast<void*>(result.data()), bytes.data(), bytes.size());
    return result;
  }
  template <class T>
  T value(Name name) const {
    return values<T>(name).front();
  }
};

// These are in cudnn_descriptors.cpp.

/// Returns the live descriptor at that address.
std::shared_ptr<Descriptor> find_descriptor(cudnnBackendDescriptor_t address);
/// Checks the attribute's name, type and count, and stores its values.
void set_attribute(Descriptor& descriptor, Name name, ValueType type, std::int64_t count,
                   const void* values);
/// Checks that the attributes are complete and agree with each other.
cudnnStatus_t finalize(Descriptor& descriptor);

// These are in cudnn_engines.cpp.

/// The engines that the heuristics suggest, with the best first.
std::vector<const Engine*> suggested_engines(const Convolution& convolution,
                                             cudnnBackendHeurMode_t mode);

struct Addresses {
  void *x, *w, *y, *workspace;
};
/// Computes the convolution as that engine would, with the errors that its notes allow.
void run_engine(const Engine& engine, const Convolution& convolution, const Addresses& addresses,
                cudaStream_t stream);

}  // namespace sim::dnn
