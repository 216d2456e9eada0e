workspace(name = "sherd")

load("//tools/build:repositories.bzl", "sherd_repositories")

sherd_repositories()
