load("//tools/build:test.bzl", "sherd_test")

sherd_test(
    name = "tools_test",
    data = [
        "two_hosts.sh",
        "//docs:pages",
        "//examples:all_wrapped_root",
        "//examples:own_training",
        "//examples:repeated_passes",
        "//examples:requeue.sbatch",
        "//tools:env",
        "//tools:sherd",
    ] + glob(["format_1/**"]),
    deps = [
        "//runtime",
        "//tests/tokenizer:samples",
    ],
)
