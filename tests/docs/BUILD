load("@rules_cc//cc:defs.bzl", "cc_library")
load("//tools/build:test.bzl", "sherd_test")

# How many blocks of C++ each page has. With another count, the build fails until the test has them all.
BLOCKS = {
    "checkpoints": 1,
    "fsdp": 3,
    "generating": 1,
    "models": 3,
    "testing": 3,
}

SNIPPETS = ["{}_{}.inc".format(
    page,
    block + 1,
) for page, count in BLOCKS.items() for block in range(count)]

genrule(
    name = "cut",
    srcs = ["//docs:pages"],
    outs = SNIPPETS,
    cmd = """awk -v to=$(RULEDIR) '
        FNR == 1 { page = FILENAME; gsub(/.*\\/|\\.md/, "", page); block = 0 }
        /^```/ { file = /cpp/ ? to "/" page "_" ++block ".inc" : ""; total += /cpp/; next }
        file { print >file }
        END { exit total != %d }' $(SRCS)""" % len(SNIPPETS),
)

cc_library(
    name = "snippets",
    textual_hdrs = SNIPPETS,
)

sherd_test(
    name = "docs_test",
    data = [
        "stand_ins.sh",
        "//:pages",
        "//docs:pages",
        "//tools:sherd",
    ],
    deps = [
        ":snippets",
        "//:library",
        "//testing",
        "//tests/tokenizer:samples",
    ],
)
