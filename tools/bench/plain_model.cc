// Trains a transformer as a user might first write it, with no fused norm, attention, activation or head.
// steps.py runs it, with a job as JSON and the run's folder. pytorch_plain_model.py is the same model.

#include "runtime/json.h"
#include "sherd.h"

namespace sherd::bench {
namespace {

struct PlainNorm : ModuleOf<PlainNorm> {
  explicit PlainNorm(int64_t width) : gain(parameter("gain", {width}, init::constant(1))) {}

  Variable forward(const Variable& x) const {
    const Along row{.dim = -1, .keep = true};
    const Variable centred = x - mean(x, row);
    return centred / sqrt(mean(square(centred), row) + 1e-5) * gain;
  }

  Parameter gain;
};

struct Block : ModuleOf<Block> {
  Block(int64_t size, int64_t head_count) : width(size), heads(head_count) {}

  Variable forward(const Variable& input, const Variable& mask) {
    const Variable normal = first(input);
    const auto by_head = [&](const Variable& x) {
      return transpose(reshape(x, {x.size(0), x.size(1), heads, -1}), 1, 2);
    };
    const Variable queries = by_head(query(normal)), keys = by_head(key(normal)),
                   values = by_head(value(normal));
    const Variable scores = matmul(queries, transpose(keys)) / std::sqrt(keys.size(-1));
    const Variable mixed = matmul(softmax(scores + cast(mask, scores.dtype())), values);
    const Variable x = input + out(reshape(transpose(mixed, 1, 2), input.shape()));
    const Variable inner = up(second(x));
    return x + down(inner * sigmoid(inner));
  }

  int64_t width, heads;
  PlainNorm &first = add<PlainNorm>("first", width), &second = add<PlainNorm>("second", width);
  Linear &query = add<Linear>("query", width, width), &key = add<Linear>("key", width, width);
  Linear &value = add<Linear>("value", width, width), &out = add<Linear>("out", width, width);
  Linear &up = add<Linear>("up", width, 4 * width), &down = add<Linear>("down", 4 * width, width);
};

struct Transformer : ModuleOf<Transformer> {
  Transformer(int64_t vocabulary, int64_t layers, int64_t width, int64_t heads)
      : tokens(add<Embedding>("tokens", vocabulary, width)),
        blocks(add_list<Block>("blocks", layers, width, heads)),
        head(add<Linear>("head", width, vocabulary)) {}

  Variable forward(const Tensor& ids, const Variable& mask) {
    Variable x = tokens(ids);
    for (Block& block : blocks) x = block(x, mask);
    return head(x);
  }

  Embedding& tokens;
  ModuleList<Block> blocks;
  Linear& head;
};

Variable causal_mask(int64_t length) {
  std::vector<float> mask(length * length);
  for (int64_t at = 0; at < length * length; ++at) mask[at] = at % length > at / length ? -1e4F : 0.0F;
  return Tensor::from(mask, {length, length});
}

void train_job(Rank& rank, const Json& job, const Path& folder, const Path& trace) {
  const Json& config = job.at("config");
  const int64_t vocabulary = config.at("vocabulary"), length = job.at("length"), batch = job.at("batch_size");
  Transformer model(vocabulary, config.at("layers"), config.at("width"), config.at("heads"));
  if (job.at("recompute")) {
    for (Block& block : model.blocks) checkpoint(block);
  }
  const std::map<std::string, DType> dtypes{{"fp32", fp32}, {"bf16", bf16}, {"fp16", fp16}};
  const DType dtype = dtypes.at(job.at("precision"));
  Fsdp fsdp(rank, model, {.wrap = wrap_each<Block>(), .precision = dtype});
  AdamW optimizer(fsdp, {.clip_norm = 1});

  const auto prepare = [=](const MicroBatch& samples) {
    std::vector<int32_t> ids(samples.samples.size() * length);
    for (size_t at = 0; at < ids.size(); ++at) ids[at] = static_cast<int32_t>(at * at % vocabulary);
    return [=] { return std::vector{Tensor::from(ids, {std::ssize(ids) / length, length})}; };
  };
  const Variable mask = causal_mask(length);
  const auto loss = [&](const std::vector<Tensor>& ids) {
    return cross_entropy(model(ids[0], mask), ids[0]);
  };
  Run(rank, {.folder = folder, .saves = false, .trace = trace})
      .train({batch, prepare, loss}, optimizer,
             {.steps = job.at("steps"),
              .batch_size = batch,
              .micro_batch_size = batch / rank.world_size() / job.at("micro_batches").get<int64_t>(),
              .schedule = {.peak = 1e-4}});
}

}  // namespace
}  // namespace sherd::bench

int main(int argc, char** argv) {
  using namespace sherd;
  return run_program([&] {
    require<InputError>(argc == 3 || argc == 4, "usage: plain_model JOB_AS_JSON FOLDER [TRACE]");
    const Json job = Json::parse(argv[1]);
    launch({.shared_window = job.at("shared_window"),
            .rank = {.threads = job.at("threads"), .device = Device::cpu}},
           [&](Rank& rank) { bench::train_job(rank, job, argv[2], argc == 4 ? argv[3] : ""); });
  });
}
