#pragma once

#include <functional>

#include "models/hugging_face.h"

// Writing Hugging Face model folders, a piece at a time, so that no rank ever holds a whole model.
namespace sherd {

/// All of an export but the values of its weights. It is plain data, so it can outlive the model.
struct ExportPlan {
  /// A tensor of the file, and the elements of a parameter or buffer that it holds.
  struct Entry {
    std::string name;
    Shape shape;
    std::string parameter;
    Range elements;
    bool is_count = false;
  };

  /// The model must be in its `Fsdp`, which names the parameters.
  ExportPlan(Module& model, const TransformersClass& kind, const Config& settings, ModelFiles companions);

  /// The plan as bytes. Checkpoints hold these, so every later release must read them.
  ModelFiles to_files() const;
  static ExportPlan from_files(ModelFiles stored);

  std::vector<Entry> entries;
  Config config;
  ModelFiles files;

 private:
  explicit ExportPlan(Config settings) : config(std::move(settings)) {}
};

// Each returns some of a parameter's elements, flat.
using WeightReader = std::function<Tensor(const Parameter&, Range elements)>;
using NamedWeightReader = std::function<Tensor(const std::string& parameter, Range elements)>;

/// Writes a folder that Transformers loads, with a tied weight stored once. It must be new or empty, and gets
/// its contents only once they are whole. All ranks call this, since `read` may be collective, and the first
/// one writes.
void export_model(const ExportPlan& plan, const NamedWeightReader& read, const Path& folder,
                  DType dtype = fp32);

struct ExportOptions {
  DType dtype = fp32;
  /// Such as those of `read_companions`.
  ModelFiles files;
};

void export_model(Module& model, const TransformersClass& kind, const Config& config,
                  const WeightReader& read, const Path& folder, const ExportOptions& options = {});

}  // namespace sherd
