"""Builds .cu files as plain C++ for the emulator."""

load("@rules_cc//cc:defs.bzl", "cc_library")

# Kernels' stacks are fibres', which the sanitizer does not know. The assertions check their arrays instead.
SANITIZE = [
    "-O1",
    "-fsanitize=address",
    "--param=asan-stack=0",
    "-D_GLIBCXX_ASSERTIONS",
]

def emulated_kernels(name, **kwargs):
    cc_library(
        name = name,
        copts = SANITIZE + ["-xc++", "-Wno-unknown-pragmas", "-fno-strict-aliasing"],
        alwayslink = True,
        **kwargs
    )
