config_setting(
    name = "cuda",
    define_values = {"cuda": "1"},
    visibility = ["//:__pkg__"],
)

exports_files(glob([
    "*.cmake",
    "*.in",
    "*.sh",
]))
