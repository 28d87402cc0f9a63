#include <typeinfo>

#include <lockstep/core/message.hpp>
#include <lockstep/nn/layer_call.hpp>

namespace lockstep::detail {
namespace {

/// An error that names its layer already.
struct ErrorInLayer : Error {
  using Error::Error;
};

}  // namespace

void rethrow_with_path(const nn::Module& layer) {
  try {
    throw;
  } catch (const Error& error) {
    const std::string& path = ModuleAccess::path(layer);
    if (path.empty() || typeid(error) != typeid(Error)) throw;
    throw ErrorInLayer(message("{} (in layer {})", error.what(), quote(path)));
  }
}

}  // namespace lockstep::detail
