load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools/build:test.bzl", "sherd_test")

cc_binary(
    name = "collectives_program",
    testonly = True,
    srcs = ["collectives_program.cc"],
    deps = [
        "//kernels",
        "//runtime",
        "//testing:ops",
    ],
)

sherd_test(
    name = "runtime_test",
    data = [":collectives_program"],
    deps = ["//runtime"],
)
