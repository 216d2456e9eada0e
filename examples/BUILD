load("@rules_cc//cc:defs.bzl", "cc_binary")

exports_files(["requeue.sbatch"])

[
    cc_binary(
        name = source.removesuffix(".cc"),
        srcs = [source],
        visibility = ["//tests:__subpackages__"],
        deps = ["//:library"],
    )
    for source in glob(["*.cc"])
]
