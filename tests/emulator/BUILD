load("@rules_cc//cc:defs.bzl", "cc_library")
load(":defs.bzl", "SANITIZE", "emulated_kernels")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

cc_library(
    name = "headers",
    hdrs = glob([
        "*.h",
        "include/**/*.h",
    ]),
    includes = ["include"],
    textual_hdrs = glob(["include/**/*.cuh"]),
    deps = ["//kernels/cuda:headers"],
)

# The sanitizer would take a change of fibre for a stack that overflows.
cc_library(
    name = "grid",
    srcs = ["grid.cc"],
    deps = [":headers"],
    alwayslink = True,
)

# The doubles, and all of the back end that runs on the host.
cc_library(
    name = "host",
    srcs = glob(
        ["*.cc"],
        exclude = ["grid.cc"],
    ) + [
        "//kernels/cuda:host_sources",
        "//runtime/cuda:sources",
    ],
    copts = SANITIZE,
    linkopts = ["-fsanitize=address"],
    deps = [":grid"],
    alwayslink = True,
)

# A program that links this finds eight GPUs.
emulated_kernels(
    name = "emulator",
    srcs = ["//kernels/cuda:device_sources"],
    deps = [":host"],
)
