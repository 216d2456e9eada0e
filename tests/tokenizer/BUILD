load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/build:test.bzl", "sherd_test")

cc_library(
    name = "samples",
    testonly = True,
    srcs = ["samples.cc"],
    hdrs = ["samples.h"],
    copts = ["-O1"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//runtime",
        "//tests/support",
        "//tokenizer",
    ],
)

sherd_test(
    name = "tokenizer_test",
    srcs = ["tokenizer_test.cc"],
    deps = [":samples"],
)
