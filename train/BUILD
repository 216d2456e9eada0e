load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "train",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    copts = ["-ftree-vectorize"],
    implementation_deps = [
        "@env//:crc32c",
        "@env//:jpeg",
        "@env//:png",
        "@env//:xxhash",
        "@env//:zlib",
    ],
    visibility = ["//:train_users"],
    deps = [
        "//autograd",
        "//fsdp",
        "//kernels",
        "//models",
        "//runtime",
        "//tokenizer",
    ],
)
