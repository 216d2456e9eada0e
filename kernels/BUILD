load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "kernels",
    srcs = glob([
        "*.cc",
        "cpu/*.cc",
    ]),
    hdrs = glob(["*.h"]),
    copts = [
        "-O3",
        "-fopenmp",
    ],
    implementation_deps = [
        ":cpu_headers",
        "@env//:highway",
        "@env//:onednn",
        "@env//:openmp",
    ],
    textual_hdrs = glob(["*.inc"]),
    visibility = ["//:kernels_users"],
    deps = ["//runtime"],
)

# Apart, so that a change in them rebuilds only the kernels.
cc_library(
    name = "cpu_headers",
    textual_hdrs = glob(["cpu/*.h"]),
    visibility = ["//tests:__subpackages__"],
)
