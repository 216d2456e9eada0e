#include "tools/cli/flags.h"

namespace sherd {

void add_model_flags(CommandLine& line, Flags& flags) {
  const FlagList list = line.group(kModelAndData);
  list.add("--model", flags.model, not_empty(),
           "A config.json for fresh weights, a model folder, or a name in the Hugging Face cache (to "
           "train, a small built-in model)");
  list.add("--tokenizer", flags.tokenizer, not_empty(),
           "A tokenizer.json or its folder (the model's own; bytes if it has none)");
  list.add("--seed", flags.launch.rank.seed, any_uint64(),
           "For everything random, such as weights and the order of data (0)");
}

Flag add_batch_flags(CommandLine& line, Flags& flags) {
  const FlagList list = line.group(kModelAndData);
  list.add("--objective", flags.objective, one_of({"lm", "classify", "contrastive"}),
           "(lm; for a ResNet, classify)");
  list.add("--seq-len", flags.seq_len, count_from(1, int64_t{1} << 24),
           "Tokens in a sequence (the model's context, up to 1024)");
  list.add("--batch-size", flags.batch_size, count_from(1),
           "Samples in a step, over all ranks (8 sequences, or 128 images)");
  list.add("--micro-batch-size", flags.micro_batch_size, count_from(1),
           "Samples in one forward on one rank (4096 tokens, or to train on a GPU as many as fit; in "
           "training, all of a rank's images)");
  return list.add("--image-size", flags.image_size, count_from(1, 4096),
                  "Side of the images (the model's, an IDX file's, or 224)");
}

}  // namespace sherd
