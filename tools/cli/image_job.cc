#include <algorithm>

#include "tools/cli/image_views.h"
#include "train/evaluation.h"
#include "train/images/objectives.h"

namespace sherd {
namespace {

using Images = std::shared_ptr<ImageSet>;

constexpr std::string_view kOtherHead = "classifier.";

Images open_images(const Rank& rank, const Flags& flags, const std::vector<std::string>& data,
                   ImageSet::Split split) {
  if (data.empty()) return nullptr;
  if (!is_synthetic(data))
    return std::make_shared<ImageSet>(ImageSet::open({data.begin(), data.end()}, split));
  return std::make_shared<ImageSet>(ImageSet::random(
      256, std::min<int64_t>(flags.image_size.value_or(224), 256), derive_key(rank.seed(), "data")));
}

bool has_head(const ModelSource& source) {
  return !source.weights.empty() &&
         has_weight(source.weights, join_path(ImageClassifier::kHeadPath, "weight"));
}

/// Transformers leaves its two default labels out of a config.
std::vector<std::string> stored_classes(const Config& config) {
  std::vector<std::string> names = config.labels();
  for (int64_t index = 0; !config.has("id2label") && index < config.integer("num_labels", 2, 1, 1 << 20);
       ++index) {
    names.push_back(fmt::format("LABEL_{}", index));
  }
  return names;
}

/// Covers the count, all labels, and the pixels of a few images. Decoding all would take as long as an epoch.
std::string fingerprint_of(const ImageSet& images) {
  constexpr int64_t kImagesRead = 16;
  const auto as_text = [](const auto& values) {
    return std::string_view(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
  };
  uint64_t hash = derive_key(images.size, as_text(images.labels));
  for (int64_t index = 0; index < images.size; index += ceil_div(images.size, kImagesRead)) {
    try {
      hash = derive_key(hash, as_text(images.load(index).pixels));
    } catch (const InputError&) {
      hash = derive_key(hash, "corrupt");  // an error only if the run draws it
    }
  }
  return fmt::format("{:016x}", hash);
}

template <class Model>
Job job_of(std::unique_ptr<Model> owned, const Flags& flags) {
  Model& model = *owned;
  Job job{.model = std::move(owned),
          .fp32_units = wrap_each<BatchNorm>(),
          .item = "images",
          .resolved = flags,
          .batch_size = 128,
          .micro_batch_size = 128,
          .adamw_lr = 2e-3,
          .prefers_whole_batch = true};
  for (ResNet::Stage& block : model.trunk.blocks()) job.blocks.push_back(&block);
  job.units.assign(job.blocks.begin(), job.blocks.end());
  for (const Module::Child& child : model.children()) job.units.push_back(child.module.get());
  if (!flags.no_sync_batch_norm) synchronise_batch_norms(model);
  return job;
}

template <class Model>
Job stand_in_of(std::unique_ptr<Model> model, const Flags& flags, const ViewLoader& loader,
                const Objective& objective) {
  Job job = job_of(std::move(model), flags);
  job.objective = with_inputs(objective, [loader](int64_t count) {
    std::vector inputs{Tensor::empty({count}, int32)};
    for (const ViewRecipe& recipe : loader.recipes)
      inputs.push_back(Tensor::empty(loader.shape_of(recipe, count), fp32));
    return inputs;
  });
  return job;
}

class ImageJobBuilder {
 public:
  ImageJobBuilder(Rank& rank, const Flags& flags, const ModelSource& source)
      : rank_(rank),
        flags_(flags),
        source_(source),
        data_(open_images(rank, flags, flags.data, ImageSet::Split::train)),
        held_out_(open_images(rank, flags, flags.eval_data, ImageSet::Split::test)),
        views_(rank, flags, source, (data_ ? data_ : held_out_)->side) {}

  Job classify() {
    data_->require_labels();
    require<InputError>(data_->classes.size() >= 2, "{} has only one class", data_->origin);
    // A loaded head is of use only for the very classes that it learnt.
    const bool keeps_head =
        has_head(source_) && std::ranges::is_permutation(stored_classes(source_.config), data_->classes);
    if (keeps_head) data_->relabel(stored_classes(source_.config));
    ImageClassifier& model = make_classifier(data_->classes, keeps_head);
    const ViewLoader loader = views_.for_classifying(data_);
    job_.objective = classification_objective(model, loader);
    job_.make_stand_in = [config = source_.config, flags = flags_, loader] {
      auto twin = std::make_unique<ImageClassifier>(config, std::ssize(loader.images->classes));
      const Objective objective = classification_objective(*twin, loader);
      return stand_in_of(std::move(twin), flags, loader, objective);
    };
    record_choices("classify", model.trunk, loader);
    describe(fmt::format("{} classes ({}, {}{})", data_->classes.size(), data_->classes[0], data_->classes[1],
                         data_->classes.size() > 2 ? ", ..." : ""));
    save_as(model, ImageClassifier::kind(), data_->classes);
    return std::move(job_);
  }

  Job contrast() {
    auto& model = adopt(std::make_unique<ContrastiveEncoder>(source_.config));
    load_trunk(model.trunk);
    const double temperature = flags_.temperature.value_or(0.1);
    const ViewLoader loader = views_.for_contrasting(data_);
    job_.objective = contrastive_objective(model, loader, temperature);
    job_.make_stand_in = [config = source_.config, flags = flags_, loader, temperature] {
      auto twin = std::make_unique<ContrastiveEncoder>(config);
      const Objective objective = contrastive_objective(*twin, loader, temperature);
      return stand_in_of(std::move(twin), flags, loader, objective);
    };
    record_choices("contrastive", model.trunk, loader);
    job_.resolved.temperature = temperature;
    if (!flags_.crops) job_.resolved.views = std::ssize(loader.recipes);
    job_.needs_whole_batch = true;
    if (held_out_) {
      job_.evaluate = [&rank = rank_, &model,
                       objective = contrastive_objective(model, views_.for_contrasting(held_out_),
                                                         temperature)](int64_t micro_batch_size) {
        return Scores{{"loss", evaluate_loss(rank, model, objective, micro_batch_size).mean}};
      };
      if (data_->has_labels() && held_out_->has_labels()) add_probe(model.trunk);
    }
    describe(fmt::format("{} views", loader.recipes.size()));
    save_as(model.trunk, ContrastiveEncoder::trunk_kind(), {});
    return std::move(job_);
  }

  Job evaluate() {
    if (has_head(source_)) {
      ImageClassifier& model = make_classifier(stored_classes(source_.config), true);
      if (data_) add_probe(model.trunk);
    } else {
      require<InputError>(data_ != nullptr, "{} has no trained head: give --neighbours to score its features",
                          source_.description);
      auto& model = adopt(std::make_unique<ContrastiveEncoder>(source_.config));
      load_trunk(model.trunk);
      add_probe(model.trunk);
    }
    return std::move(job_);
  }

 private:
  template <class Model>
  Model& adopt(std::unique_ptr<Model> owned) {
    Model& model = *owned;
    job_ = job_of(std::move(owned), flags_);
    return model;
  }

  void load_trunk(ResNet& trunk) {
    if (source_.weights.empty()) return;
    load_weights(trunk, ContrastiveEncoder::trunk_kind(), source_.weights, kOtherHead);
    job_.loaded = &trunk;
  }

  ImageClassifier& make_classifier(const std::vector<std::string>& classes, bool loads_head) {
    auto& model = adopt(std::make_unique<ImageClassifier>(source_.config, std::ssize(classes)));
    if (loads_head) {
      load_weights(model, ImageClassifier::kind(), source_.weights);
      job_.loaded = &model;
    } else {
      load_trunk(model.trunk);
    }
    if (held_out_) {
      job_.evaluate = [&rank = rank_, &model,
                       loader = views_.plain(relabelled(held_out_, classes))](int64_t micro_batch_size) {
        return score_classifier(rank, model, loader, micro_batch_size);
      };
    }
    return model;
  }

  /// Adds the nearest-neighbour probe to what is evaluated.
  void add_probe(ResNet& trunk) {
    job_.evaluate = [&rank = rank_, &trunk, others = job_.evaluate,
                     neighbours = views_.plain(relabelled(data_, data_->classes)),
                     queries =
                         views_.plain(relabelled(held_out_, data_->classes))](int64_t micro_batch_size) {
      Scores scores = others ? others(micro_batch_size) : Scores();
      scores.emplace_back("knn_top1",
                          nearest_neighbour_accuracy(rank, trunk, neighbours, queries, micro_batch_size));
      return scores;
    };
  }

  static Images relabelled(const Images& images, const std::vector<std::string>& classes) {
    auto copy = std::make_shared<ImageSet>(*images);
    copy->relabel(classes);
    return copy;
  }

  void record_choices(const char* objective, const ResNet& trunk, const ViewLoader& loader) {
    const ViewRecipe& first = loader.recipes.front();
    job_.resolved.objective = objective;
    if (!flags_.crops) job_.resolved.image_size = first.side;
    if (first.is_random) job_.resolved.min_crop = first.least_area;
    for (const ViewRecipe& recipe : loader.recipes)
      job_.flops_per_sample += trunk.training_flops(recipe.side);
    job_.data_fingerprint = fingerprint_of(*data_);
  }

  void describe(const std::string& detail) {
    if (held_out_) {
      job_.held_out_description = fmt::format("{}, {} images", held_out_->origin, held_out_->size);
      job_.held_out = {.sample_count = held_out_->size, .check = held_out_->load};
    }
    job_.data_description = fmt::format("{}, {} images, {}, {} pixels wide", data_->origin, data_->size,
                                        detail, views_.plain(data_).recipes.front().side);
  }

  void save_as(Module& part, const TransformersClass& kind, const std::vector<std::string>& classes) {
    job_.exported = {&part,
                     kind,
                     source_.config.with_labels(classes),
                     {{"preprocessor_config.json", views_.preprocessor_config()}}};
  }

  Rank& rank_;
  const Flags& flags_;
  const ModelSource& source_;
  Images data_, held_out_;
  ImageViews views_;
  Job job_;
};

}  // namespace

Job make_image_job(Rank& rank, const Flags& flags, const ModelSource& source) {
  refuse_if(flags.seq_len.has_value(), "--seq-len", "is for language models");
  refuse_if(!flags.tokenizer.empty(), "--tokenizer", "is for language models");
  if (flags.command == Command::eval) return ImageJobBuilder(rank, flags, source).evaluate();

  refuse_if(flags.min_crop && flags.no_augment, "--min-crop", "has no effect with --no-augment");
  require<InputError>(!flags.data.empty(),
                      "a ResNet needs --data: a folder of images, an IDX file, or synthetic");
  if (flags.objective == "contrastive") {
    refuse_if(flags.no_augment, "--no-augment", "would leave --objective contrastive nothing to learn");
    return ImageJobBuilder(rank, flags, source).contrast();
  }
  refuse_if(flags.views || flags.crops || flags.temperature, "each of --views, --crops and --temperature",
            "needs --objective contrastive");
  return ImageJobBuilder(rank, flags, source).classify();
}

}  // namespace sherd
