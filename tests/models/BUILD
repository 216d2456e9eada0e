load("//tools/build:test.bzl", "sherd_test")

sherd_test(
    name = "models_test",
    emulated = "*",
    deps = [
        "//fsdp",
        "//models",
    ],
)
