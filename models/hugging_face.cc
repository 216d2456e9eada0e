#include "models/hugging_face.h"

#include <algorithm>
#include <array>

#include "kernels/algebra.h"
#include "models/stored_tensors.h"
#include "runtime/json.h"
#include "runtime/safetensors.h"

namespace sherd {
namespace {

/// Constants that older versions of Transformers saved beside the weights.
constexpr std::array kDerivedSuffixes{".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq"};

using Reader = std::shared_ptr<const SafetensorsReader>;

/// A stored tensor, and where it was found.
struct Source {
  Reader reader;
  std::string name;
  Range elements;
};

void require_fit(const Source& source, const StoredTensor& tensor) {
  const std::string file = source.reader->path().string();
  const Shape& shape = source.reader->entries().at(source.name).shape;
  require<InputError>(shape == tensor.shape, "{}: tensor {:?} has shape {}, but the config calls for {}",
                      file, source.name, shape, tensor.shape);
  const DType dtype = source.reader->dtype(source.name);
  require<InputError>(is_floating(dtype) || tensor.is_count(), "{}: tensor {:?} is {}, not floating-point",
                      file, source.name, dtype);
}

/// Each rank compares a share.
void require_equal(const Source& a, const Source& b) {
  const Rank& rank = Rank::current();
  for_each_piece(
      Range{0, a.elements.size()}.part(rank.index(), rank.world_size()), kPieceElements, [&](Range piece) {
        require<InputError>(
            kernels::to_floats(a.reader->read(a.name, piece)) ==
                kernels::to_floats(b.reader->read(b.name, piece)),
            "{}: tensors {:?} and {:?} differ, but the config ties them. Set tie_word_embeddings to false",
            b.reader->path().string(), a.name, b.name);
      });
}

/// Finds `tensor` under any of its names, and strikes them all off.
Source claim(std::map<std::string, Reader>& unclaimed, const StoredTensor& tensor,
             const std::string& base_prefix, const Path& folder) {
  std::vector<Source> sources;
  for (const std::string& name : tensor.names) {
    for (const std::string& spelling :
         {name, name.starts_with(base_prefix) ? name.substr(base_prefix.size()) : base_prefix + name}) {
      if (const auto found = unclaimed.extract(spelling))
        sources.push_back({found.mapped(), spelling, tensor.elements});
    }
  }
  require<InputError>(!sources.empty(), "{} has no tensor {:?}, which its config calls for", folder.string(),
                      tensor.names.front());
  for (const Source& source : sources) require_fit(source, tensor);
  for (const Source& other : std::span(sources).subspan(1)) require_equal(sources.front(), other);
  return sources.front();
}

Initializer read_from(std::vector<Source> sources) {
  return [all = std::move(sources)](const Tensor& part, int64_t first, uint64_t /*key*/) {
    for (const Source& source : all) {
      for_each_piece(
          source.elements.overlap({first, first + part.numel()}), kPieceElements, [&](Range piece) {
            kernels::deposit(source.reader->read(source.name, piece.shifted(-source.elements.begin)),
                             {part.slice(0, piece.shifted(-first))});
          });
    }
  };
}

}  // namespace

std::set<std::string> weight_files(const Path& folder) {
  if (is_taken(folder / kWeightsFile)) return {kWeightsFile};
  const Path index = folder / kIndexFile;
  require<InputError>(is_taken(index),
                      "{} has neither {} nor {}. For fresh weights, give its config.json instead",
                      folder.string(), kWeightsFile, kIndexFile);
  const Json map = read_json_object(index).value("weight_map", Json());
  require<InputError>(map.is_object(), "{} has no weight_map", index.string());
  std::set<std::string> files;
  for (const Json& file : map) {
    require<InputError>(
        file.is_string() && stays_inside(file) && !Path(file.get<std::string>()).has_parent_path(),
        "{} names {:.200}, which is not a file in its folder", index.string(), file.dump());
    files.insert(file.get<std::string>());
  }
  return files;
}

bool has_weight(const Path& folder, const std::string& name) {
  return std::ranges::any_of(weight_files(folder), [&](const std::string& file) {
    return SafetensorsReader(folder / file).entries().contains(name);
  });
}

void load_weights(Module& model, const TransformersClass& kind, const Path& folder,
                  std::string_view unwanted) {
  std::map<std::string, Reader> unclaimed;
  for (const std::string& file : weight_files(folder)) {
    const auto reader = std::make_shared<const SafetensorsReader>(folder / file);
    for (const auto& [name, entry] : reader->entries()) {
      if (!unwanted.empty() && name.starts_with(unwanted)) continue;
      require<InputError>(unclaimed.emplace(name, reader).second, "{}: tensor {:?} is in two files",
                          folder.string(), name);
    }
  }
  std::map<Parameter, std::vector<Source>> sources;
  for (const StoredTensor& tensor : stored_tensors(model)) {
    sources[tensor.parameter].push_back(claim(unclaimed, tensor, kind.base_prefix, folder));
  }
  for (const auto& [name, reader] : unclaimed) {
    require<InputError>(
        std::ranges::any_of(kDerivedSuffixes, [&](const char* suffix) { return name.ends_with(suffix); }),
        "{}: tensor {:?} has no place in the model that the config describes", reader->path().string(), name);
  }
  for (auto& [parameter, parts] : sources) parameter.set_initializer(read_from(std::move(parts)));
}

}  // namespace sherd
