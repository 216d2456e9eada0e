load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "kernels",
    srcs = [
        "kernels.cc",
        "limits.cc",
        "limits.h",
    ],
    deps = [
        "//autograd",
        "//kernels",
        "//train",
        "@env//:benchmark",
    ],
)

cc_binary(
    name = "plain_model",
    srcs = ["plain_model.cc"],
    deps = ["//:library"],
)
