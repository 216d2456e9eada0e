#pragma once

#include <set>

#include "autograd/module.h"
#include "models/config.h"
#include "models/model_files.h"

// Reading the weights in Hugging Face model folders, a piece at a time, so that no rank ever holds a whole
// model.
namespace sherd {

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kIndexFile = "model.safetensors.index.json";
inline constexpr int64_t kPieceElements = int64_t{1} << 21;

/// How Transformers knows a model.
struct TransformersClass {
  /// The class that loads an export.
  std::string name;
  /// What a model with a head puts before its other names. A file may have it or not.
  std::string base_prefix;
};

/// Checks the safetensors in `folder` against the model, and makes them its parameters' initialisers.
/// Call it before making the `Fsdp`, which then reads just this rank's shard. Tensors of the file whose names
/// begin with `unwanted`, such as another task's head, are passed over.
void load_weights(Module& model, const TransformersClass& kind, const Path& folder,
                  std::string_view unwanted = {});

/// Whether the safetensors in `folder` include this one.
bool has_weight(const Path& folder, const std::string& name);

/// The one file of weights in `folder`, or those that its index names.
std::set<std::string> weight_files(const Path& folder);

}  // namespace sherd
