"""The repositories that sherd builds with, all made from the environment of tools/env."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":cuda_toolkit.bzl", "cuda_toolkit")

# Target in @env: (entries of include/, libraries in lib/).
_LIBRARIES = {
    "benchmark": (["benchmark"], ["benchmark"]),
    "catch2": (["catch2"], ["Catch2Main", "Catch2"]),
    "cli11": (["CLI"], []),
    "crc32c": (["crc32c"], ["crc32c"]),
    "fmt": (["fmt"], ["fmt"]),
    "highway": (["hwy"], ["hwy"]),
    "jpeg": (["jconfig.h", "jerror.h", "jmorecfg.h", "jpeglib.h"], ["jpeg"]),
    "json": (["nlohmann"], []),
    "mpi": (["mpi.h", "mpi_portable_platform.h"], ["mpi"]),
    "onednn": (["oneapi"], ["dnnl"]),
    "openmp": ([], ["gomp"]),
    "pcre2": (["pcre2.h"], ["pcre2-8"]),
    "png": (["png.h", "pngconf.h", "pnglibconf.h"], ["png"]),
    "rapidcheck": (["rapidcheck", "rapidcheck.h"], ["rapidcheck"]),
    "toml": (["toml++"], []),
    "turbojpeg": (["turbojpeg.h"], ["turbojpeg"]),
    "utf8proc": (["utf8proc.h"], ["utf8proc"]),
    "xxhash": (["xxhash.h"], ["xxhash"]),
    "zlib": (["zconf.h", "zlib.h"], ["z"]),
}

_LIBRARY = """
cc_library(
    name = {name},
    hdrs = glob({headers}, allow_empty = True),
    defines = {defines},
    includes = ["include"],
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

def _library(ctx, name, home, defines = [], linkopts = []):
    """Links in the headers of a library that is installed under `home`, and returns its target."""
    entries, libraries = _LIBRARIES[name]
    for entry in entries:
        ctx.symlink("{}/include/{}".format(home, entry), "include/" + entry)
    in_lib64 = libraries and ctx.path("{}/lib64/lib{}.so".format(home, libraries[0])).exists
    folder = home + ("/lib64" if in_lib64 else "/lib")
    return _LIBRARY.format(
        name = repr(name),
        headers = ["include/" + entry + ("" if entry.endswith(".h") else "/**") for entry in entries],
        defines = defines,
        linkopts = ["-L" + folder, "-Wl,-rpath," + folder] + ["-l" + library for library in libraries] + linkopts,
    )

def _environment_impl(ctx):
    ctx.watch(Label("//:environment.yml"))
    ctx.getenv("SHERD_CACHE")
    ctx.report_progress("Installing sherd's libraries")
    found = ctx.execute([Label("//tools:env"), "printenv", "CONDA_PREFIX"], timeout = 3600)
    if found.return_code != 0:
        fail(found.stderr)
    prefix = found.stdout.strip()
    own_mpi = ctx.getenv("SHERD_MPI_HOME")
    ctx.file("run.sh", '#!/bin/sh\nexport CONDA_PREFIX="{0}" PATH="{0}/bin:{1}/bin:$PATH"\nexec "$@"\n'.format(prefix, own_mpi or prefix))
    targets = ['exports_files(["run.sh"])\nsh_binary(name = "run", srcs = ["run.sh"], visibility = ["//visibility:public"])']
    for name in _LIBRARIES:
        if name == "mpi" and own_mpi:
            # It may have C++ bindings, and may need a newer C library than the one that the pinned linker sees.
            targets.append(_library(ctx, name, own_mpi, ["OMPI_SKIP_MPICXX"], ["-Wl,--allow-shlib-undefined"]))
        else:
            targets.append(_library(ctx, name, prefix))
    ctx.file("BUILD", "".join(targets))

_environment = repository_rule(implementation = _environment_impl)

def _generated_impl(ctx):
    for path, text in ctx.attr.files.items():
        ctx.file(path, text)

_generated = repository_rule(implementation = _generated_impl, attrs = {"files": attr.string_dict()})

def _forward_to_native(rules):
    return "".join(["def {0}(**kwargs):\n    native.{0}(**kwargs)\n".format(rule) for rule in rules])

def sherd_repositories():
    """Defines @env, @cuda, and stand-ins for the three rule sets that Bazel 7 would otherwise download.

    Only a CUDA build sets up @cuda.
    """
    _environment(name = "env")
    cuda_toolkit(name = "cuda")
    maybe(_generated, name = "rules_cc", files = {
        "cc/BUILD": "",
        "cc/cc_shared_library.bzl": _forward_to_native(["cc_shared_library"]),
        "cc/defs.bzl": _forward_to_native(
            ["cc_binary", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"],
        ),
    })
    maybe(_generated, name = "rules_python", files = {
        "python/BUILD": "",
        "python/defs.bzl": _forward_to_native(["py_binary", "py_library", "py_test"]),
    })
    maybe(_generated, name = "bazel_skylib", files = {
        "BUILD": "",
        "bzl_library.bzl": "def bzl_library(**_kwargs):\n    pass\n",
    })
