"""Builds a text file into a binary."""

def embed_text(name, src):
    """Makes a C++ source that defines `const char* sherd::<name>()`.

    Args:
      name: The target, and the function that returns the text.
      src: The text file.
    """
    native.genrule(
        name = name,
        srcs = [src],
        outs = [name + ".cc"],
        cmd = """{ printf 'namespace sherd { const char* %s() { return R"text('; cat $<; echo ')text"; } }'; } >$@""" % name,
    )
