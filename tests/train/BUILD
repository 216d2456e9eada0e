load("//tools/build:test.bzl", "sherd_test")

sherd_test(
    name = "train_test",
    deps = [
        "//tests/tokenizer:samples",
        "//train",
        "@env//:png",
        "@env//:turbojpeg",
        "@env//:zlib",
    ],
)
