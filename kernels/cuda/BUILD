load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/build:nvcc.bzl", "nvcc_objects")

package(default_visibility = [
    "//:__pkg__",
    "//tests:__subpackages__",
])

exports_files(glob([
    "*.cu",
    "*.cuh",
]))

filegroup(
    name = "device_sources",
    srcs = glob(["*.cu"]),
)

filegroup(
    name = "host_sources",
    srcs = glob(
        ["*.cc"],
        exclude = ["cudnn_frontend.cc"],
    ),
)

cc_library(
    name = "headers",
    textual_hdrs = glob([
        "*.cuh",
        "*.h",
    ]),
    deps = [
        "//kernels",
        "//runtime/cuda:headers",
    ],
)

nvcc_objects(
    name = "objects",
    srcs = [":device_sources"],
    tags = ["cuda"],
    deps = [":headers"],
)

cc_library(
    name = "frontend",
    srcs = ["cudnn_frontend.cc"],
    copts = ["-O1"],  # it only builds plans, and is slow to optimise
    tags = ["cuda"],
    deps = [
        ":headers",
        "@cuda//:cudnn_frontend",
    ],
)

# Kernels refer to their CUDA halves weakly, which pulls nothing out of an archive.
cc_library(
    name = "cuda",
    srcs = [
        ":host_sources",
        ":objects",
    ],
    tags = ["cuda"],
    deps = [
        ":frontend",
        ":headers",
        "//runtime/cuda",
    ],
    alwayslink = True,
)
