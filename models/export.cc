#include "models/export.h"

#include <cmath>
#include <optional>
#include <set>

#include "kernels/algebra.h"
#include "models/stored_tensors.h"
#include "runtime/json.h"
#include "runtime/safetensors.h"

namespace sherd {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPlanFile = "plan.json";
constexpr const char* kConfigFile = "config.json";

void write_files(const Path& folder, const ModelFiles& files) {
  for (const auto& [name, contents] : files) {
    require<InputError>(stays_inside(name), "an export cannot hold {:?}, which is outside its folder", name);
    const Path file = folder / name;
    fs::create_directories(file.parent_path());
    write_new_file(file, contents);
    sync_folder(file.parent_path());
  }
}

/// Null mostly means the default, and Transformers refuses it. In these fields it means something else.
bool null_matters(const std::string& key) {
  return key.ends_with("_token_id") || key == "sliding_window" || key == "num_key_value_heads";
}

Config for_transformers(const Config& config, const TransformersClass& kind) {
  Json json = config.json();
  for (const auto& [key, value] : config.json().items()) {
    if (value.is_null() && !null_matters(key)) json.erase(key);
  }
  json["architectures"] = {kind.name};
  return Config::parse(json.dump(), kConfigFile);
}

std::string config_text(const Config& config, DType dtype) {
  const std::map<DType, const char*> torch_names{{fp32, "float32"}, {bf16, "bfloat16"}, {fp16, "float16"}};
  Json json = config.json();
  json["dtype"] = json["torch_dtype"] = torch_names.at(dtype);  // Transformers 5 and 4
  return json.dump(2) + "\n";
}

/// A file that keeps other exports away from a target, for as long as this lives.
class Lock {
 public:
  Lock(Path path, const Path& target) : path_(std::move(path)), file_(open(path_)) {
    require<InputError>(file_.try_lock(), "another export is writing {}", target.string());
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

 private:
  static OutputFile open(const Path& path) try {
    make_folder(path.parent_path());
    return OutputFile::reopen(path);
  } catch (const Error& error) {
    throw InputError(error.what());
  }

  Path path_;
  OutputFile file_;
};

/// A hidden folder beside the target, which either becomes the target or is removed.
class Draft {
 public:
  explicit Draft(const Path& target) try
      : target_(resolved(target)),
        path_(target_.parent_path() / ("." + target_.filename().string() + ".partial")),
        lock_(path_.string() + ".lock", target) {
    require<InputError>(!is_taken(target_) || (fs::is_directory(target_) && fs::is_empty(target_)),
                        "{} already exists", target.string());
    fs::remove_all(path_);  // what a killed export left
    make_folder(path_);
  } catch (const fs::filesystem_error& error) {
    fail<InputError>("cannot create {}: {}", target.string(), error.code().message());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }
  void publish() const { rename_durably(path_, target_); }

 private:
  static Path resolved(const Path& folder) {
    const Path path = fs::weakly_canonical(fs::absolute(folder));
    return path.has_filename() ? path : path.parent_path();
  }

  Path target_, path_;
  Lock lock_;
};

DType stored_dtype(const ExportPlan::Entry& entry, DType dtype) { return entry.is_count ? int64 : dtype; }

Tensor convert(const Tensor& elements, const ExportPlan::Entry& entry, DType dtype) {
  Tensor stored = kernels::dense(elements, stored_dtype(entry, dtype));
  require<InputError>(
      stored.dtype() != fp16 || std::isfinite(kernels::to_floats(kernels::sum_all(stored))[0]),
      "tensor {:?} has values beyond the range of fp16: export it as bf16 or fp32", entry.name);
  return stored;
}

}  // namespace

ExportPlan::ExportPlan(Module& model, const TransformersClass& kind, const Config& settings,
                       ModelFiles companions)
    : config(for_transformers(settings, kind)), files(std::move(companions)) {
  for (const StoredTensor& tensor : stored_tensors(model)) {
    entries.push_back(
        {tensor.names.front(), tensor.shape, tensor.parameter.name(), tensor.elements, tensor.is_count()});
  }
}

ModelFiles ExportPlan::to_files() const {
  Json tensors = Json::array();
  for (const Entry& entry : entries) {
    tensors.push_back({{"name", entry.name},
                       {"shape", std::vector(entry.shape.begin(), entry.shape.end())},
                       {"parameter", entry.parameter},
                       {"first", entry.elements.begin},
                       {"is_count", entry.is_count}});
  }
  ModelFiles stored = files;
  stored[kPlanFile] = Json{{"tensors", tensors}}.dump();
  stored[kConfigFile] = config.json().dump();
  return stored;
}

ExportPlan ExportPlan::from_files(ModelFiles stored) try {
  const auto take = [&](const char* name) {
    auto file = stored.extract(name);
    require<InputError>(!file.empty(), "an export's plan lacks its {}", name);
    return std::move(file.mapped());
  };
  ExportPlan plan(Config::parse(take(kConfigFile), kConfigFile));
  const Json layout = parse_json_object(take(kPlanFile), kPlanFile);
  std::set<std::string> names;
  for (const Json& tensor : layout.at("tensors")) {
    const std::optional<Shape> shape = shape_in(tensor.at("shape"));
    const uint64_t first = tensor.at("first").get_ref<const uint64_t&>();
    require<InputError>(
        shape && first <= Shape::kMostStoredElements && names.insert(tensor.at("name")).second,
        "an export's {} is damaged, at {:.200}", kPlanFile, tensor.dump());
    plan.entries.push_back({tensor.at("name"), shape.value(), tensor.at("parameter"),
                            Range{0, shape.value().numel()}.shifted(static_cast<int64_t>(first)),
                            tensor.at("is_count")});
  }
  plan.files = std::move(stored);
  return plan;
} catch (const Json::exception& error) {
  fail<InputError>("an export's {} is damaged: {}", kPlanFile, error.what());
}

void export_model(const ExportPlan& plan, const NamedWeightReader& read, const Path& folder, DType dtype) {
  require(is_floating(dtype), "a model cannot be exported as {}", dtype);
  std::optional<Draft> draft;
  std::optional<SafetensorsWriter> writer;
  if (Rank::current().index() == 0) {
    std::vector<SafetensorsWriter::Entry> header;
    header.reserve(plan.entries.size());
    for (const ExportPlan::Entry& entry : plan.entries)
      header.push_back({entry.name, stored_dtype(entry, dtype), entry.shape});
    writer.emplace(draft.emplace(folder).path() / kWeightsFile, header);
  }
  for (const ExportPlan::Entry& entry : plan.entries) {
    for_each_piece(entry.elements, kPieceElements, [&](Range piece) {
      const Tensor elements = read(entry.parameter, piece);
      if (writer) writer->append(convert(elements, entry, dtype));
    });
  }
  if (!writer || !draft) return;
  writer->finish();
  write_files(draft->path(), plan.files);
  write_files(draft->path(), {{kConfigFile, config_text(plan.config, dtype)}});
  draft->publish();
}

void export_model(Module& model, const TransformersClass& kind, const Config& config,
                  const WeightReader& read, const Path& folder, const ExportOptions& options) {
  std::map<std::string, Parameter> by_name;
  for (const StoredTensor& tensor : stored_tensors(model))
    by_name[tensor.parameter.name()] = tensor.parameter;
  export_model(
      ExportPlan(model, kind, config, options.files),
      [&](const std::string& name, Range elements) { return read(by_name.at(name), elements); }, folder,
      options.dtype);
}

}  // namespace sherd
