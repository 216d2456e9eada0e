load("//tools/build:test.bzl", "sherd_test")

sherd_test(
    name = "fsdp_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    emulated = "[emulated]",
    linkopts = ["-Wl,--wrap=write,--wrap=fsync,--wrap=rename"],  # for failing_disk.cc
    deps = [
        "//fsdp",
        "//models",
        "//testing:training",
        "@env//:rapidcheck",
    ],
)
