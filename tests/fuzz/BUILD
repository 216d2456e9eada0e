load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/build:test.bzl", "sherd_test")

cc_library(
    name = "parsers",
    testonly = True,
    srcs = ["parsers.cc"],
    hdrs = ["parsers.h"],
    copts = ["-O1"],
    deps = [
        "//tests/support",
        "//tools:options_file",
        "//train",
    ],
)

sherd_test(
    name = "parsers_test",
    srcs = ["parsers_test.cc"],
    data = glob(["inputs/**"]),
    deps = [":parsers"],
)

# tools/fuzz builds it, and gives it libFuzzer.
cc_binary(
    name = "fuzzer",
    testonly = True,
    srcs = ["fuzzer.cc"],
    linkopts = ["-Wl,--wrap=__sanitizer_cov_trace_pc"],
    tags = ["manual"],
    deps = [":parsers"],
)
