"""The archive that runs and links anywhere."""

def _package_impl(ctx):
    archive = ctx.actions.declare_file("sherd.tar.xz")
    headers = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.headers_of],
    ).headers
    parts = [ctx.executable.binary, ctx.file.library] + ctx.files.templates
    arguments = ctx.actions.args().add_all(ctx.files._scripts[:1] + [archive] + parts).add_all(headers)
    ctx.actions.run(
        executable = ctx.file._in_environment,
        arguments = [arguments],
        inputs = depset(ctx.files._scripts + parts, transitive = [headers]),
        outputs = [archive],
        use_default_shell_env = True,
        progress_message = "Packing sherd.tar.xz",
    )
    return [DefaultInfo(files = depset([archive]))]

sherd_package = rule(
    doc = "sherd.tar.xz. package.sh lays it out.",
    implementation = _package_impl,
    attrs = {
        "binary": attr.label(executable = True, cfg = "target"),
        "library": attr.label(allow_single_file = True),
        "headers_of": attr.label_list(providers = [CcInfo]),
        "templates": attr.label_list(allow_files = True),
        "_scripts": attr.label_list(default = [":package.sh", ":bundle.sh"], allow_files = True),
        "_in_environment": attr.label(default = "@env//:run.sh", allow_single_file = True),
    },
)
