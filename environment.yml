# Everything that builds, runs and lints sherd. tools/env installs it on first use.
name: sherd
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - bazel=7.7.1
  - gxx=14.4
  - patchelf=0.19.2
  - pip=26.2.1  # fetches cuDNN's frontend, which conda-forge lacks
  # Libraries
  - benchmark=1.9.5
  - catch2=3.16.0
  - cli11=2.7.2
  - fmt=12.2.0
  - libcrc32c=1.1.2
  - libhwy=1.4.0
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libutf8proc=2.11.3
  - nlohmann_json=3.12.0
  - onednn=3.13.4=omp_*
  - openmpi=5.0.11
  - pcre2=10.47
  - rapidcheck=2023.4.13
  - tomlplusplus=3.3.0
  - xxhash=0.8.3
  - zlib=1.3.2
  # Lint
  - buildifier=8.5.1
  - clang-22=22.1.0  # the built-in headers that clang-tidy needs
  - clang-tools=22.1.0
  - mypy=2.3.0
  - ruff=0.16.9
  - shellcheck=0.11.0
