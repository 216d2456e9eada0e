#include <cmath>

#include "kernels/algebra.h"
#include "models/resnet.h"
#include "runtime/safetensors.h"
#include "tests/models/small_models.h"

namespace sherd::test {
namespace {

using Tensors = std::map<std::string, Tensor>;

Tensors read_all(const Path& file) {
  const SafetensorsReader reader(file);
  Tensors tensors;
  for (const auto& [name, entry] : reader.entries()) tensors[name] = reader.read(name);
  return tensors;
}

void write_all(const Path& file, const Tensors& tensors) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [name, tensor] : tensors) entries.push_back({name, tensor.dtype(), tensor.shape()});
  std::filesystem::create_directories(file.parent_path());
  SafetensorsWriter writer(file, entries);
  for (const auto& [name, tensor] : tensors) writer.append(tensor);
  writer.finish();
}

TEST_CASE("a model's gradient is the slope of its loss") {
  for (const Config& config : every_kind()) {
    Rank rank(stressed());
    Loaded loaded(rank, config);
    const auto loss = [&] { return loaded.model->loss(tokens(2, 9), tokens(3, 9).slice(0, {1, 3})); };
    backward(loss());
    for (const Parameter& parameter : loaded.model->parameters()) {
      const Tensor weights = loaded.fsdp.weights(parameter), gradient = loaded.fsdp.gradient(parameter);
      const double norm = std::sqrt(sum(square(gradient)).item());
      const auto loss_after = [&](double distance) {
        loaded.fsdp.assign(parameter, init::values((weights + gradient * (distance / norm)).to_floats()));
        const NoGrad no_grad;
        return loss().value().local_mean();
      };
      INFO(parameter.name());
      CHECK(std::abs((loss_after(0.01) - loss_after(-0.01)) / 0.02 / norm - 1) < 0.01);
      loss_after(0);
    }
  }
}

TEST_CASE("a position sees nothing after it") {
  for (const Config& config : every_kind()) {
    Rank rank;
    const Loaded loaded(rank, config);
    const Variable last = loaded.model->next_logits(tokens(1, 9).slice(1, {0, 4}));
    const Variable whole = loaded.model->logits(tokens(1, 9));
    CHECK(relative_error(Array::of(last.tensor()), Array::of(slice(whole, 1, {3, 4}).tensor())) <
          tolerance_of(fp32));
  }
}

TEST_CASE("the rotary settings are read as Transformers 4 and 5 write them") {
  Rank rank;
  const auto logits = [&](const std::string& more) { return Loaded(rank, llama(more)).logits().values; };
  const std::string llama3 =
      R"("rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                                "original_max_position_embeddings": 32)";
  const std::vector<double> plain = logits(R"(, "rope_theta": 50, "rope_scaling": null)");
  const std::vector<double> scaled = logits(R"(, "rope_theta": 50, "rope_scaling": {)" + llama3 + "}");
  CHECK(plain == logits(R"(, "rope_parameters": {"rope_type": "default", "rope_theta": 50.0})"));
  CHECK(scaled == logits(R"(, "rope_parameters": {"rope_theta": 50, )" + llama3 + "}"));
  CHECK(plain == logits(R"(, "rope_scaling": {}, "rope_parameters": {"rope_theta": 50})"));
  CHECK(plain != logits(""));
  CHECK(plain != scaled);
}

TEST_CASE("the padding token's embedding is zero, and gets no gradient") {
  Rank rank;
  Loaded loaded(rank, llama(R"(, "pad_token_id": 2)"));
  const Tensor ids = Tensor::from<int32_t>({1, 2, 3}, {1, 3});
  backward(loaded.model->loss(ids, ids));
  const Variable rows = sum(abs(loaded.fsdp.gradient(loaded.model->parameters().front())), {1});
  CHECK(rows.to_floats()[1] > 0);
  CHECK(rows.to_floats()[2] == 0);
  CHECK(sum(abs(loaded.fsdp.weights(loaded.model->parameters().front(), {32, 48}))).item() == 0);
}

TEST_CASE("a sliding window limits the length just where Transformers would slide it") {
  const std::string used = R"(, "sliding_window": 8, "use_sliding_window": true)";
  for (const auto& [config, limit] : std::vector<std::pair<Config, int64_t>>{
           {family("mistral"), 4096},
           {family("mistral", R"(, "sliding_window": null)"), INT32_MAX},
           {family("llama", used), INT32_MAX},
           {family("qwen2", R"(, "sliding_window": 8, "max_window_layers": 0)"), INT32_MAX},
           {family("qwen2", used + R"(, "max_window_layers": 2)"), INT32_MAX},
           {family("qwen2", used + R"(, "max_window_layers": 1)"), 8},
           {family("qwen3", used + R"(, "layer_types": ["sliding_attention", "full_attention"])"), 8},
           {family("qwen3",
                   used + R"(, "max_window_layers": 0, "layer_types": ["full_attention", "full_attention"])"),
            INT32_MAX},
       }) {
    const LanguageModel::Info info = make_language_model(config)->info();
    CHECK(info.limit.tokens == limit);
    CHECK(info.context_length <= limit);
  }
  Rank rank;
  CHECK(Loaded(rank, family("mistral", R"(, "sliding_window": 9)")).logits().values ==
        Loaded(rank, family("llama")).logits().values);
  check_contains(error_of([&] { Loaded(rank, family("mistral", used)).logits(); }),
                 {"input: ", "9", "sliding_window of 8"});
}

TEST_CASE("FLOPs are those of the matrix products") {
  // A layer has 16 * (16 + 8 + 8) + 16 * 16 + 3 * 16 * 20 weights, and the head 16 * 37.
  CHECK(make_language_model(llama())->training_flops(10) == 6 * 10 * (2 * 1728 + 592 + 2 * 16 * 10));
  // ResNet-50's convolutions, which with its head make the published 4.09 G multiply-adds.
  CHECK(ResNet(Config::parse("{}", "")).training_flops(224) == 6 * 4'087'136'256.0);
}

TEST_CASE("a setting that is wrong or not supported is refused by name") {
  for (const auto& [config, cause] : std::vector<std::pair<Config, std::string>>{
           {Config::parse("{}", "config.json"), "\"model_type\" is not given"},
           {llama(R"(, "model_type": "t5")"), "gpt2, llama, mistral, qwen2, qwen3"},
           {llama(R"(, "hidden_size": "16")"), R"("hidden_size" is "16")"},
           {llama(R"(, "hidden_size": 16.5)"), "whole number"},
           {llama(R"(, "num_hidden_layers": 1000000)"), "from 1 to 4096"},
           {llama(R"(, "num_key_value_heads": 3)"), "must divide"},
           {llama(R"(, "head_dim": 5)"), "even size"},
           {llama(R"(, "head_dim": 4, "hidden_size": 18)"), "multiple of the 4 heads"},
           {llama(R"(, "is_causal": false)"), "is_causal"},
           {llama(R"(, "hidden_act": "relu")"), "hidden_act"},
           {llama(R"(, "rope_scaling": {"type": "yarn"})"), "rope_scaling.type"},
           {llama(R"(, "rope_parameters": {"partial_rotary_factor": 0.5})"),
            "rope_parameters.partial_rotary_factor"},
           {llama(R"(, "quantization_config": {})"), "quantised"},
           {llama(R"(, "rope_parameters": {"full_attention": {"rope_theta": 5}})"),
            "rope_parameters.full_attention"},
           {llama(R"(, "rope_interleaved": true)"), "rope_interleaved"},
           {llama(R"(, "per_layer_config": {"1": {"rms_norm_eps": 1}})"), "per_layer_config"},
           {llama(R"(, "auto_map": {"AutoModelForCausalLM": "own.Model"})"), "auto_map.AutoModelForCausalLM"},
           {family("mistral", R"(, "attention_bias": true)"), "attention_bias"},
           {family("qwen2", R"(, "mlp_bias": true)"), "mlp_bias"},
           {family("qwen3", R"(, "layer_types": ["full_attention", "linear_attention"])"), "layer_types"},
           {family("qwen3", R"(, "layer_types": ["full_attention", "sliding_attention"])"), "layer_types"},
           {family("qwen3", R"(, "layer_types": ["full_attention"])"), "each of the 2 layers"},
           {gpt2(R"(, "pruned_heads": {"0": [1]})"), "pruned_heads"},
           {gpt2(R"(, "n_head": 5)"), "n_head"},
           {gpt2(R"(, "resid_pdrop": 1)"), "resid_pdrop"},
           {gpt2(R"(, "add_cross_attention": true)"), "add_cross_attention"},
       }) {
    check_contains(error_of([&] { make_language_model(config); }), {"input: config.json", cause});
  }
}

TEST_CASE("a config's numbers are one for each or one for all, and fit a float") {
  const Config config = Config::parse(R"({"each": [1, 2], "all": 3, "vast": 1e99, "late": [1, -1e99]})", "a");
  CHECK(config.numbers("each", {0, 0}) == std::vector<float>{1, 2});
  CHECK(config.numbers("all", {0, 0}) == std::vector<float>{3, 3});
  CHECK(config.numbers("absent", {4, 5}) == std::vector<float>{4, 5});
  for (const char* key : {"vast", "late"})
    check_contains(error_of([&] { config.numbers(key, {0, 0}); }), {"input: ", key, "2 finite numbers"});
}

TEST_CASE("an export has Transformers' names, and loads on any number of ranks") {
  for (const Config& config : {gpt2(), llama(R"(, "attention_bias": true)")}) {
    const TempFolder folder;
    folder.write("source/tokenizer.json", "{}");
    const Array before = on_ranks(3, [&](Rank& rank) {
                           const Loaded loaded(rank, config);
                           loaded.save(folder / "model", {.files = read_companions(folder / "source")});
                           return loaded.logits();
                         }).front();
    const Config saved = Config::read(folder / "model/config.json");
    for (const int size : {1, 2}) {
      RankOptions other_seed = stressed();
      other_seed.seed = 5;
      CHECK(on_ranks(
                size, [&](Rank& rank) { return Loaded(rank, saved, folder / "model").logits(); }, other_seed)
                .back()
                .values == before.values);
    }
    CHECK(has_tokenizer(folder / "model"));
    CHECK(saved.text("dtype", "") == "float32");

    const auto stored = SafetensorsReader(folder / "model/model.safetensors").entries();
    if (config.text("model_type", "") == "gpt2") {
      CHECK(stored.at("transformer.h.1.attn.c_attn.weight").shape == Shape{12, 36});
      CHECK_FALSE(stored.contains("lm_head.weight"));
    } else {
      CHECK(stored.at("model.layers.1.self_attn.k_proj.weight").shape == Shape{8, 16});
      CHECK(stored.at("model.layers.0.self_attn.v_proj.bias").shape == Shape{8});
      CHECK(stored.at("model.layers.0.mlp.up_proj.weight").shape == Shape{20, 16});
      CHECK(stored.contains("lm_head.weight"));
    }
  }
}

TEST_CASE("each of the Llama family exports its own tensors and class") {
  Rank rank;
  const TempFolder folder;
  const auto has = [&](const std::string& type, const std::string& name) {
    return has_weight(folder / type, "model.layers.1.self_attn." + name);
  };
  for (const auto& [type, name] : std::map<std::string, std::string>{
           {"mistral", "MistralForCausalLM"}, {"qwen2", "Qwen2ForCausalLM"}, {"qwen3", "Qwen3ForCausalLM"}}) {
    const Loaded original(rank, family(type, R"(, "sliding_window": null, "tie_word_embeddings": true)"), {},
                          {.precision = fp16});
    original.save(folder / type, {.dtype = fp16});
    const Config saved = Config::read(folder / type / "config.json");
    CHECK(saved.texts("architectures") == std::vector{name});
    CHECK(saved.text("torch_dtype", "") == "float16");
    CHECK(saved.is_null("sliding_window"));
    CHECK_FALSE(has_weight(folder / type, "lm_head.weight"));
    CHECK(has(type, "k_proj.bias") == (type == "qwen2"));
    CHECK(has(type, "k_norm.weight") == (type == "qwen3"));
    CHECK_FALSE(has(type, "o_proj.bias"));
    CHECK(Loaded(rank, saved, folder / type, {.precision = fp16}).logits().values ==
          original.logits().values);
  }
}

TEST_CASE("a stored plan exports the same bytes without the model") {
  Rank rank;
  const TempFolder folder;
  const Loaded loaded(rank, family("qwen2"));
  const ModelFiles files{{"tokenizer.model", std::string("\xFF\0", 2)}, {"more/tools.jinja", "{{ x }}"}};
  loaded.save(folder / "direct", {.files = files});

  const StateDict state = loaded.fsdp.state_dict();
  const auto read = [&](const std::string& name, Range elements) {
    return state.at(name).view({-1}).slice(0, elements);
  };
  ExportPlan plan = ExportPlan::from_files(
      ExportPlan(*loaded.model, loaded.model->info().kind, loaded.config, files).to_files());
  export_model(plan, read, folder / "planned/");
  for (const char* name : {"config.json", "model.safetensors", "tokenizer.model", "more/tools.jinja"})
    CHECK(read_file(folder / "planned" / name) == read_file(folder / "direct" / name));

  plan.files["more/../../outside"] = "";
  check_contains(error_of([&] { export_model(plan, read, folder / "bad"); }),
                 {"input: ", "outside its folder"});
}

TEST_CASE("an export is whole or absent") {
  Rank rank;
  const TempFolder folder;
  Loaded loaded(rank, llama());
  loaded.fsdp.assign(loaded.model->parameters().back(), init::constant(1e5));
  check_contains(error_of([&] { loaded.save(folder / "model", {.dtype = fp16}); }),
                 {"input: ", "range of fp16"});
  CHECK(std::filesystem::is_empty(folder.path()));

  check_contains(error_of([&] { loaded.save(folder.write("file", "") / "model"); }),
                 {"input: cannot create", "file: Not a directory"});

  folder.write(".model.partial/model.safetensors", "what a killed export left");
  folder.write(".model.partial.lock", "");
  std::filesystem::create_directory(folder / "model");
  loaded.save(folder / "model");
  CHECK(Loaded(rank, llama(), folder / "model").logits().values == loaded.logits().values);
  CHECK_FALSE(is_taken(folder / ".model.partial"));
}

TEST_CASE("of two exports to one folder at once, the first is whole and the second is refused") {
  Rank rank;
  const TempFolder folder;
  const Loaded loaded(rank, llama());
  const StateDict state = loaded.fsdp.state_dict();
  const auto read_while_another_tries = [&](const std::string& name, Range elements) {
    check_contains(error_of([&] { loaded.save(folder / "model/", {.dtype = bf16}); }),
                   {"input: another export is writing"});
    return state.at(name).view({-1}).slice(0, elements);
  };
  export_model(ExportPlan(*loaded.model, loaded.model->info().kind, loaded.config, {}),
               read_while_another_tries, folder / "model");
  CHECK(Loaded(rank, llama(), folder / "model").logits().values == loaded.logits().values);
  check_contains(error_of([&] { loaded.save(folder / "model"); }), {"already exists"});
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("another tokenizer replaces all of a model's own") {
  const TempFolder folder;
  for (const char* name : {"generation_config.json", "tokenizer.json", "merges.txt", "chat_template.jinja",
                           "additional_chat_templates/tools.jinja", "README.md"}) {
    folder.write(Path("model") / name, "own");
  }
  for (const char* name : {"tokenizer.json", "vocab.json", "tokenizer_config.json", "generation_config.json"})
    folder.write(Path("other") / name, "other");

  CHECK(read_companions(folder / "model") == ModelFiles{{"generation_config.json", "own"},
                                                        {"tokenizer.json", "own"},
                                                        {"merges.txt", "own"},
                                                        {"chat_template.jinja", "own"},
                                                        {"additional_chat_templates/tools.jinja", "own"}});
  CHECK(read_companions(folder / "model", folder / "other/tokenizer.json") ==
        ModelFiles{{"generation_config.json", "own"},
                   {"tokenizer.json", "other"},
                   {"vocab.json", "other"},
                   {"tokenizer_config.json", "other"}});
  const ModelFiles lone = read_companions("", folder.write("words.json", "lone"));
  CHECK(lone.at("tokenizer.json") == "lone");
  check_contains(lone.at("tokenizer_config.json"), {"PreTrainedTokenizerFast"});
}

TEST_CASE("weights load as they are published, and a file that does not fit is refused") {
  Rank rank;
  const TempFolder folder;
  const Loaded original(rank, gpt2());
  original.save(folder / "plain");
  original.save(folder / "half", {.dtype = bf16});
  check_contains(error_of([&] { original.save(folder / "plain"); }), {"already exists"});
  CHECK(relative_error(Loaded(rank, gpt2(), folder / "half").logits(), original.logits()) <
        tolerance_of(bf16));

  // In two files, without the prefix, with the tied weight under its other name, and with an old causal mask.
  Tensors first{{"h.0.attn.bias", kernels::zeros({1, 1, 16, 16})}}, second;
  for (const auto& [name, tensor] : read_all(folder / "plain/model.safetensors")) {
    (name.ends_with("bias") ? first
                            : second)[name == "transformer.wte.weight" ? "lm_head.weight" : name.substr(12)] =
        tensor;
  }
  write_all(folder / "split/1.safetensors", first);
  write_all(folder / "split/2.safetensors", second);
  const std::string index = "split/model.safetensors.index.json";
  folder.write(index, R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  CHECK(Loaded(rank, gpt2(), folder / "split").logits().values == original.logits().values);

  const auto refusal = [&](const Config& config, const Path& name) {
    return error_of([&] { Loaded::make(config, folder / name); });
  };
  check_contains(refusal(gpt2(R"(, "n_layer": 3)"), "plain"), {"input: ", "no tensor \"transformer.h.2."});
  check_contains(refusal(gpt2(R"(, "n_layer": 1)"), "plain"), {"input: ", "transformer.h.1.", "no place"});
  check_contains(refusal(gpt2(R"(, "vocab_size": 38)"), "plain"), {"input: ", "wte", "[37, 12]", "[38, 12]"});
  Loaded(rank, gpt2(R"(, "tie_word_embeddings": false)")).save(folder / "untied");
  check_contains(refusal(gpt2(), "untied"), {"input: ", "lm_head.weight", "differ"});
  check_contains(refusal(gpt2(), "."), {"input: ", "model.safetensors"});
  folder.write(index, R"({"weight_map": {"a": "../plain/model.safetensors"}})");
  check_contains(refusal(gpt2(), "split"), {"input: ", "not a file in its folder"});
}

}  // namespace
}  // namespace sherd::test
