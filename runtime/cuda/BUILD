load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//kernels/cuda:__pkg__",
    "//tests:__subpackages__",
])

filegroup(
    name = "sources",
    srcs = glob(["*.cc"]),
)

# Without the toolkit's headers, so that tests can put an emulator's in their place.
cc_library(
    name = "headers",
    textual_hdrs = glob(["*.h"]),
    deps = ["//runtime"],
)

cc_library(
    name = "cuda",
    srcs = [":sources"],
    tags = ["cuda"],
    deps = [
        ":headers",
        "@cuda",
    ],
    alwayslink = True,
)
