load("//tools/build:test.bzl", "sherd_test")

sherd_test(
    name = "autograd_test",
    emulated = "*",
    deps = ["//autograd"],
)
