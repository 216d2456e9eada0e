#pragma once

#include "runtime/file.h"
#include "train/tokens.h"

// The .bin files of nanoGPT and llm.c.
namespace sherd {

bool is_token_file(const Path& file);

/// The tokens of all the files, one after another.
Tokens open_token_files(const std::vector<Path>& files);

/// Writes a new llm.c file, which appears only once it is whole. A header counts at most `most_in_a_file`
/// tokens, so after x.bin come x_0001.bin and so on. Returns the files.
std::vector<Path> write_token_files(const Tokens& tokens, int64_t vocab_size, const Path& first_file,
                                    int64_t most_in_a_file = INT32_MAX);

}  // namespace sherd
