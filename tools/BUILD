load("@rules_cc//cc:cc_shared_library.bzl", "cc_shared_library")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//tools/build:embed.bzl", "embed_text")
load("//tools/build:package.bzl", "sherd_package")

exports_files(
    ["env"],
    visibility = ["//tests/tools:__pkg__"],
)

embed_text(
    name = "default_text",
    src = "cli/default_text.txt",
)

embed_text(
    name = "sherd_version",
    src = "version.txt",
)

cc_binary(
    name = "sherd",
    visibility = ["//:library_users"],
    deps = [
        ":cli",
        "//:back_ends",
    ],
)

# By itself, so that it can be fuzzed.
cc_library(
    name = "options_file",
    srcs = ["cli/options_file.cc"],
    hdrs = [
        "cli/command_line.h",
        "cli/options_file.h",
    ],
    implementation_deps = ["@env//:toml"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//runtime"],
)

cc_library(
    name = "cli",
    srcs = glob(
        [
            "check/*",
            "cli/*.cc",
            "cli/*.h",
        ],
        exclude = ["cli/options_file.cc"],
    ) + [
        ":default_text",
        ":sherd_version",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":options_file",
        "//autograd",
        "//fsdp",
        "//kernels",
        "//models",
        "//runtime",
        "//testing:ops",
        "//tokenizer",
        "//train",
        "@env//:cli11",
        "@env//:highway",
        "@env//:mpi",
        "@env//:onednn",
    ],
    alwayslink = True,  # commands register themselves
)

# What libsherd.so and the package's headers hold.
PACKAGED = [
    "//:library",
    "//testing",
]

cc_shared_library(
    name = "shared",
    shared_lib_name = "libsherd.so",
    tags = ["manual"],
    deps = PACKAGED,
)

sherd_package(
    name = "package",
    binary = ":sherd",
    headers_of = PACKAGED,
    library = ":shared",
    tags = ["manual"],
    templates = [
        "version.txt",
        "//tools/build:sherd-config.cmake",
        "//tools/build:sherd.pc.in",
    ],
)
