load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "models",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//:models_users"],
    deps = [
        "//autograd",
        "//kernels",
        "//runtime",
        "@env//:json",
    ],
)
