#!/usr/bin/env bash
# Runs a file of the manual's sherd commands, in its folder, among tiny models and data of the names that they use.
set -euo pipefail
binary=$PWD/tools/sherd
cd "$(dirname "$1")"

# Keeps a command short, and inside this folder.
sherd() {
  echo "sherd $*" >&2
  set -- "${@#/}"
  if [[ $1 == train && ! " $* " =~ " --"(epochs|resume)" " ]]; then
    [[ " $* " == *" --steps "* ]] || set -- "$@" --steps 2
    [[ " $* " != *" --out my-run "* ]] || rm -r my-run
  fi
  "$binary" "${@/#2000/2}"
}

mkdir books texts my-texts shards fashion openai-community HuggingFaceTB
seq 3000 | tee {books,texts,my-texts}/numbers.txt notes.txt train.txt >held-out.txt
printf '{"prompt": "%d", "completion": " and so on"}\n' {1..20} >chats.jsonl
echo 'steps = 2' >job.toml
echo '{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1,
  "vocab_size": 1024, "max_position_embeddings": 8192}' | tee llama-3-70b.json >config.json

"$binary" tokenize --tokenizer tokenizer.json --data notes.txt --out held-out.bin
cp held-out.bin shards/
"$binary" train --model config.json --tokenizer tokenizer.json --data notes.txt --seq-len 8 --steps 1 --out my-run
for model in gpt2 llama my-model openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct; do
  cp -r my-run/model "$model"
done

# IDX files of 256 images of 4 x 4 pixels, in two classes.
data=fashion
for part in train t10k; do
  { printf '\0\0\10\3\0\0\1\0\0\0\0\4\0\0\0\4' && head -c 4096 notes.txt; } >"$data/$part-images-idx3-ubyte"
  { printf '\0\0\10\1\0\0\1\0' && printf '\0\1%.0s' {1..128}; } >"$data/$part-labels-idx1-ubyte"
done

# shellcheck disable=SC1090 # the test writes it
source "$1"
