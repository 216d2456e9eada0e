#!/usr/bin/env bash
# bundle.sh FOLDER PROGRAM...: copies the programs into FOLDER/bin, with Open MPI's launcher and all that they
# need of the environment, so that the folder works wherever it is put. Run it inside tools/env.
set -euo pipefail
folder=$1
shift
mkdir -p "$folder"/{bin,lib,libexec,share}

for program in "$@"; do
  install -s "$program" "$folder/bin/"
  # shellcheck disable=SC2016 # the loader expands it
  patchelf --set-rpath '$ORIGIN/../lib' "$folder/bin/$(basename "$program")"
done

# The C library and NVIDIA's are the host's. The environment's own libraries find each other by relative paths.
copy_libraries_of() {
  ldd "$@" | awk -v from="$CONDA_PREFIX/" '$2 == "=>" && index($3, from) == 1 && !seen[$1]++ { print $3 }' |
    xargs -d '\n' install -t "$folder/lib"
}
copy_libraries_of "$@"

[[ -e $CONDA_PREFIX/bin/mpirun ]] || exit 0 # the MPI is a cluster's own
copy_libraries_of "$CONDA_PREFIX"/bin/{mpirun,prte,prted}
install -D -t "$folder/lib/pmix" "$CONDA_PREFIX"/lib/pmix/*zlib.so
install "$CONDA_PREFIX"/bin/{prte,prted} "$folder/bin/"
ln -sf prte "$folder/bin/prterun"
install "$CONDA_PREFIX/bin/mpirun" "$folder/libexec/"
cp -r "$CONDA_PREFIX"/share/{openmpi,pmix,prte} "$folder/share/"
cat >"$folder/bin/mpirun" <<'SCRIPT'
#!/bin/sh
root=$(dirname "$(dirname "$(readlink -f "$0")")")
export OPAL_PREFIX="$root" PRTE_PREFIX="$root" PMIX_PREFIX="$root" OMPI_PRTERUN="$root/bin/prterun"
export HOME="${HOME:-$root}" PATH # Open MPI does not start without them
exec "$root/libexec/mpirun" "$@"
SCRIPT
chmod +x "$folder/bin/mpirun"
