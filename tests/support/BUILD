load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "support",
    testonly = True,
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//kernels",
        "//runtime",
        "//testing:ops",
        "@env//:catch2",
        "@env//:highway",
    ],
)
