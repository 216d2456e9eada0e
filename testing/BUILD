load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//:testing_users"])

cc_library(
    name = "testing",
    deps = [
        ":ops",
        ":training",
    ],
)

cc_library(
    name = "ops",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["training_check.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["training_check.h"],
    ),
    copts = ["-O1"],  # references take longer to optimise than to run
    deps = [
        "//autograd",
        "//kernels",
        "//runtime",
    ],
)

cc_library(
    name = "training",
    srcs = ["training_check.cc"],
    hdrs = ["training_check.h"],
    copts = ["-O1"],
    deps = [
        ":ops",
        "//fsdp",
    ],
)
