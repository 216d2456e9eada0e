#!/usr/bin/env bash
# package.sh ARCHIVE BINARY LIBRARY VERSION CMAKE_FILE PKG_CONFIG_FILE HEADER...
set -euo pipefail
archive=$1 binary=$2 library=$3 version=$(<"$4") cmake_file=$5 pkg_config_file=$6
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/sherd

"$(dirname "${BASH_SOURCE[0]}")/bundle.sh" "$root" "$binary"
install -s "$library" "$root/lib/libsherd.so"
# shellcheck disable=SC2016 # the loader expands it
patchelf --set-soname libsherd.so --set-rpath '$ORIGIN' "$root/lib/libsherd.so"
# Bazel links no prebuilt library into a shared one. The binary has the same needs.
patchelf --print-needed "$binary" | grep -vxF "$(patchelf --print-needed "$library")" |
  xargs -I {} patchelf --add-needed {} "$root/lib/libsherd.so"
# A program links these too, and the system's may be older.
for name in fmt stdc++; do
  ln -rs "$root/lib/lib$name.so."* "$root/lib/lib$name.so"
done

for header in "${@:7}"; do
  [[ $header != */cuda/* ]] || continue # the back end's and NVIDIA's, which no public header includes
  install -Dm644 "$header" "$root/include/sherd/${header#external/env/include/}"
done
install -Dm644 "$cmake_file" "$root/lib/cmake/sherd/sherd-config.cmake"
sed "s/@VERSION@/$version/" "$pkg_config_file" | install -Dm644 /dev/stdin "$root/lib/pkgconfig/sherd.pc"
tar -C "$stage" --owner=0 --group=0 -c sherd | xz -3 -T0 >"$archive"
