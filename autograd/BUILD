load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "autograd",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    visibility = ["//:autograd_users"],
    deps = [
        "//kernels",
        "//runtime",
    ],
)
