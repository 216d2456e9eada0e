#include "train/text_file.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/json.h"
#include "tokenizer/unicode.h"
#include "train/data_files.h"

namespace sherd {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
/// Of plain text at once, so that its copies and its tokens stay in the processor's cache.
constexpr int64_t kPassageBytes = int64_t{1} << 18;
constexpr int64_t kContextBytes = Tokenizer::kContextBytes;

constexpr bool is_space(char byte) { return byte == ' ' || byte == '\t' || is_line_end(byte); }

std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::string with_line_feeds(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t at = text.find('\r'); at != std::string_view::npos; at = text.find('\r')) {
    result.append(text.substr(0, at)).push_back('\n');
    text.remove_prefix(at + (text.substr(at).starts_with("\r\n") ? 2 : 1));
  }
  return result.append(text);
}

/// Null counts as absent, since tables are exported so.
bool has(const Json& record, const char* key) { return record.contains(key) && !record[key].is_null(); }
bool has_prompt(const Json& record) { return has(record, "prompt") && has(record, "completion"); }

/// Errors lack their beginning, which is the line's place.
Passage parse_record(std::string_view line) {
  require<InputError>(
      !line.starts_with('['),
      " begins a JSON array, but each line must be one record. `jq -c '.[]'` converts a list");
  require<InputError>(line != "{",
                      " begins an object of several lines, but each line must be one record. `jq -c .` "
                      "converts such objects");
  Json record = parse_json_object(line, "");
  const auto take = [&](const char* key) {
    require<InputError>(record[key].is_string(), " has a JSON {} as its {:?}, not a string",
                        record[key].type_name(), key);
    return std::move(record[key].get_ref<std::string&>());
  };
  if (has_prompt(record)) return {.prompt = take("prompt"), .text = take("completion")};
  if (has(record, "text")) return {.text = take("text")};
  std::string keys;
  for (const auto& [key, value] : record.items()) {
    keys += fmt::format("{}{:?}{}", keys.empty() ? "" : ", ", key, value.is_null() ? " (null)" : "");
  }
  fail<InputError>(R"( needs "text", or "prompt" and "completion", but has {:.200})",
                   keys.empty() ? "no fields" : keys);
}

}  // namespace

TextFile::TextFile(const Path& path, const Tokenizer& tokenizer) : path_(path), tokenizer_(tokenizer) {
  const InputFile file(path);
  mapping_ = file.map();
  text_ = without_mark({reinterpret_cast<const char*>(mapping_.get()), static_cast<size_t>(file.size())});
  const std::string extension = extension_of(path);
  // Many programs save records as .json, and training on their braces would be a silent mistake.
  is_json_lines_ = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

void TextFile::read(Range bytes, const std::function<void(Passage)>& visit) const {
  bytes = bytes.overlap({0, size()});
  for (int64_t begin = first_boundary(bytes); begin < bytes.end;) {
    const int64_t end =
        first_boundary({std::min(begin + (is_json_lines_ ? 1 : kPassageBytes), bytes.end), size()});
    if (std::optional<Passage> passage = passage_at({begin, end})) visit(std::move(*passage));
    begin = end;
  }
}

std::optional<Passage> TextFile::first_passage() const {
  std::optional<Passage> first;
  for (int64_t at = 0; !first && at < size(); ++at) {
    read({at, at + 1}, [&](Passage passage) { first = std::move(passage); });
  }
  return first;
}

std::string TextFile::place_of(int64_t offset) const {
  int64_t line = 1;
  for (int64_t at = 0; at < offset; ++at) {
    line += is_line_end(text_[at]) && !text_.substr(at).starts_with("\r\n") ? 1 : 0;
  }
  return fmt::format("{} line {}", path_.string(), line);
}

int64_t TextFile::first_boundary(Range range) const {
  while (!range.empty() && !is_boundary(range.begin)) ++range.begin;
  return range.begin;
}

bool TextFile::is_boundary(int64_t offset) const {
  if (offset == 0) return true;
  const char before = text_[offset - 1], after = text_[offset];
  if (is_json_lines_) return is_line_end(before);
  // Where white space begins, or a line does, the split depends only on what is near.
  const bool is_likely = is_space(after) ? !is_space(before) : is_line_end(before);
  return is_likely && keeps_tokens_if_cut_at(offset);
}

bool TextFile::keeps_tokens_if_cut_at(int64_t offset) const {
  Range near = Range{offset - kContextBytes, offset + kContextBytes}.overlap({0, size()});
  while (near.begin < offset && continues_character(text_[near.begin])) ++near.begin;
  while (near.end > offset && near.end < size() && continues_character(text_[near.end])) --near.end;
  if (!is_utf8(view(near))) return true;  // it is read as bytes, or refused in any case
  const std::string_view before = view({near.begin, offset}), after = view({offset, near.end});
  return !std::ranges::all_of(before, is_space) &&
         tokenizer_.splits_between(with_line_feeds(before), with_line_feeds(after));
}

void TextFile::check_encoding(Range range) const {
  const std::string_view text = view(range);
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    fail<InputError>(
        "{} is not UTF-8 text: it has a zero byte. Save it as UTF-8, or if it holds tokens, end its name in "
        ".bin",
        place_of(range.begin + static_cast<int64_t>(zero)));
  }
  if (tokenizer_.is_bytes() && !is_json_lines_) return;
  if (const size_t valid = valid_utf8_length(text); valid < text.size()) {
    fail<InputError>("{} is not UTF-8 text: it has the byte {:#04x}. Save it as UTF-8",
                     place_of(range.begin + static_cast<int64_t>(valid)), static_cast<uint8_t>(text[valid]));
  }
}

std::optional<Passage> TextFile::passage_at(Range range) const {
  check_encoding(range);
  if (!is_json_lines_)
    return Passage{range.begin, range.begin == 0, std::nullopt, with_line_feeds(view(range))};
  std::string_view line = without_mark(view(range));  // files that were joined keep their marks
  while (!line.empty() && is_space(line.back())) line.remove_suffix(1);
  if (line.empty()) return std::nullopt;
  try {
    Passage passage = parse_record(line);
    passage.offset = range.begin;
    return passage.prompt || !passage.text.empty() ? std::optional(std::move(passage)) : std::nullopt;
  } catch (const InputError& error) {
    fail<InputError>("{}{}", place_of(range.begin), error.what());
  }
}

}  // namespace sherd
