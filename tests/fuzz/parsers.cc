#include "tests/fuzz/parsers.h"

#include "fsdp/checkpoints/reader.h"
#include "models/export.h"
#include "models/image_models.h"
#include "models/language_model.h"
#include "tests/support/testing.h"
#include "tools/cli/options_file.h"
#include "train/images/exif.h"
#include "train/images/image_set.h"
#include "train/run_folder.h"
#include "train/text_corpus.h"
#include "train/token_files.h"

namespace sherd::test {
namespace {

void parse_safetensors(const TempFolder& folder, std::string_view bytes) {
  const SafetensorsReader reader(folder.write("model.safetensors", bytes));
  for (const auto& [name, entry] : reader.entries())
    require(reader.read(name).bytes() == entry.bytes.size(), "a tensor has another size than its entry");
}

void parse_index(const TempFolder& folder, std::string_view bytes) {
  folder.write(kIndexFile, bytes);
  for (const std::string& name : weight_files(folder.path()))
    require(Path((folder / name).c_str()).lexically_normal().parent_path() == folder.path(),
            "a name leads elsewhere");
}

void parse_config(const TempFolder& /*folder*/, std::string_view bytes) {
  const Config config = Config::parse(bytes, "config.json");
  config.tokens("eos_token_id");
  config.with_labels(config.labels());
  const double flops = config.text("model_type", std::nullopt) == "resnet"
                           ? ImageClassifier(config, 2).trunk.training_flops(224)
                           : make_language_model(config)->training_flops(Config::kLargestSize);
  require(flops > 0, "a model's arithmetic has overflowed");
}

void parse_tokenizer(const TempFolder& folder, std::string_view bytes) {
  const auto tokenizer = read_tokenizer(folder.write("tokenizer.json", bytes));
  const TokenIds tokens = tokenizer->encode_prompt("abc ab's <s> 1234\n\n  e\u0301<|endoftext|> \u4E2D");
  for (const int32_t token : tokens)
    require(token >= 0 && token < tokenizer->info().vocab_size, "a token is outside the vocabulary");
  tokenizer->decode(tokens);
}

/// The bytes follow the line with the checksum, which no fuzzer would guess.
void parse_manifest(const TempFolder& folder, std::string_view bytes) {
  if (const Path shard = folder / Manifest::file_name_of(0); !is_taken(shard)) {
    SafetensorsWriter writer(shard, {{"model/w[0:2]", fp32, {2}}, {"note/n[0:4]", uint8, {4}}});
    writer.append(std::array<std::byte, 12>());
  }
  const uint32_t checksum = Manifest::checksum_of(std::as_bytes(std::span(bytes)));
  folder.write(Manifest::kFileName, fmt::format("{{\"crc32c\": \"{:08x}\",\n{}", checksum, bytes));
  CheckpointReader reader(folder.path());
  reader.notes();
  reader.weights("w", {0, 2});
}

void parse_export_plan(const TempFolder& /*folder*/, std::string_view bytes) {
  const ExportPlan plan = ExportPlan::from_files({{"config.json", "{}"}, {"plan.json", std::string(bytes)}});
  for (const ExportPlan::Entry& entry : plan.entries)
    require(entry.elements.begin >= 0 && entry.elements.size() >= 0, "a tensor has no range");
}

void parse_tokens(const TempFolder& folder, std::string_view bytes) {
  open_token_files({folder.write("tokens.bin", bytes)}).check_and_hash(Rank::current(), 1 << 16);
}

void parse_text(const TempFolder& folder, std::string_view bytes) {
  const auto tokenizer = byte_tokenizer();
  for (const char* name : {"text.txt", "text.jsonl"}) {
    const TextCorpus corpus({folder.write(name, bytes)}, *tokenizer, 16);
    const Range all{0, corpus.size()};
    std::vector<std::byte> halves = corpus.encode(all.part(0, 2)).tokens;
    std::ranges::copy(corpus.encode(all.part(1, 2)).tokens, std::back_inserter(halves));
    require(halves == corpus.encode(all).tokens, "the halves of a text give other tokens than the whole");
  }
}

void require_whole(const Image& image) {
  require(!image.pixels.empty() && (image.channels == 1 || image.channels == 3) &&
              std::ssize(image.pixels) == image.height * image.width * image.channels,
          "an image's pixels do not fill it");
}

void parse_idx(const TempFolder& folder, std::string_view bytes) {
  const ImageSet images = ImageSet::open({folder.write("idx3", bytes)}, ImageSet::Split::train);
  require_whole(images.load(images.size - 1));
}

void parse_image(const TempFolder& folder, std::string_view bytes) {
  exif_orientation(bytes);  // even where the decoder would have stopped first
  require_whole(decode_image(folder.write("image", bytes)));
}

void parse_options(const TempFolder& folder, std::string_view bytes) {
  read_options_file(folder.write("options.toml", bytes));
}

void parse_metrics(const TempFolder& folder, std::string_view bytes) {
  std::filesystem::remove_all(folder / "run");
  folder.write("run/metrics.jsonl", bytes);
  RunFolder(folder / "run", /*resumes=*/true).begin(1, "");
}

}  // namespace

void parse_as(const std::string& parser, std::string_view bytes) {
  static const std::map<std::string, void (*)(const TempFolder&, std::string_view)> parsers{
      {"config", parse_config},
      {"export_plan", parse_export_plan},
      {"idx", parse_idx},
      {"image", parse_image},
      {"index", parse_index},
      {"manifest", parse_manifest},
      {"metrics", parse_metrics},
      {"options", parse_options},
      {"safetensors", parse_safetensors},
      {"text", parse_text},
      {"tokenizer", parse_tokenizer},
      {"tokens", parse_tokens}};
  static std::map<std::string, TempFolder> folders;
  parsers.at(parser)(folders[parser], bytes);
}

}  // namespace sherd::test
