#include "tools/cli/job.h"

#include <map>

#include "kernels/matmul.h"
#include "runtime/agreement.h"
#include "tools/cli/freeze.h"

namespace sherd {

Job make_job(Rank& rank, const Flags& flags, const ModelSource& source) {
  require_agreement(rank.communicator(), "model configs", source.config_fields());
  const bool is_resnet = source.config.text("model_type", std::nullopt) == "resnet";
  require<InputError>(!flags.objective || asks_for_images(flags) == is_resnet,
                      "--objective {} needs {}, which {} is not", flags.objective.value_or(""),
                      is_resnet ? "a language model" : "a ResNet", source.description);
  refuse_if(flags.eval_every && flags.eval_data.empty(), "--eval-every", "needs --eval-data");
  return is_resnet ? make_image_job(rank, flags, source) : make_language_job(rank, flags, source);
}

Job for_training(Job job, const Flags& flags) {
  freeze_matching(*job.model, flags.freeze);
  if (flags.recompute) {
    for (Module* block : job.blocks) checkpoint(*block, {.offload = flags.offload});
  }
  return job;
}

Objective with_inputs(Objective objective, const std::function<std::vector<Tensor>(int64_t)>& inputs) {
  objective.prepare = [=](const MicroBatch& batch) {
    return std::bind_front(inputs, std::ssize(batch.samples));
  };
  return objective;
}

FsdpOptions resolve_sharding(const Flags& flags, const Job& job) {
  refuse_if(flags.shard_group > 0 && flags.sharding == "none", "--shard-group",
            "has no effect with --sharding none");
  const std::map<std::string, Sharding> shardings{{"full", Sharding::full},
                                                  {"grad-op", Sharding::grad_op},
                                                  {"hybrid", Sharding::hybrid},
                                                  {"none", Sharding::none}};
  const std::string precision = flags.precision.value_or(kernels::has_native_matmul(bf16) ? "bf16" : "fp32");
  return {.wrap = wrap_these(job.units),
          .precision = dtype_named(precision),
          .sharding = shardings.at(flags.sharding),
          .group_size = flags.shard_group,
          .offload = flags.offload,
          .fp32_units = job.fp32_units};
}

DType dtype_named(std::string_view name) {
  return std::ranges::find(kDTypes, name, &DTypeTraits::name)->dtype;
}

int64_t count_weights(Module& model) {
  int64_t count = 0;
  for (const Parameter& parameter : model.parameters()) count += parameter.shape().numel();
  return count;
}

void refuse_if(bool is_given, std::string_view flag, std::string_view reason) {
  require<InputError>(!is_given, "{} {}", flag, reason);
}

}  // namespace sherd
