load("@rules_cc//cc:defs.bzl", "cc_library")

# Each may depend only on those before it.
LAYERS = [
    "runtime",
    "kernels",
    "autograd",
    "fsdp",
    "models",
    "tokenizer",
    "testing",
    "train",
]

# The visibility of each layer, and of what stands on them all. Other workspaces are "public".
[
    package_group(
        name = name + "_users",
        packages = ["public"] + ["-//{}/...".format(lower) for lower in LAYERS[:level]],
    )
    for level, name in enumerate(LAYERS + ["library"])
]

alias(
    name = "sherd",
    actual = "//tools:sherd",
)

# What a program of one's own depends on.
cc_library(
    name = "library",
    hdrs = ["sherd.h"],
    visibility = [":library_users"],
    deps = [":back_ends"] + ["//" + layer for layer in sorted(LAYERS) if layer != "testing"],
)

# What a program links to run on the devices that this build is for.
cc_library(
    name = "back_ends",
    visibility = [":library_users"],
    deps = select({
        "//tools/build:cuda": ["//kernels/cuda"],
        "//conditions:default": [],
    }),
)

filegroup(
    name = "pages",
    srcs = glob(["*.md"]),
    visibility = ["//tests/docs:__pkg__"],
)
