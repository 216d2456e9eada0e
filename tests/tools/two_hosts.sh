#!/usr/bin/env bash
# Runs a command as two MPI ranks on each of two hosts, which are network namespaces with one link between them.
# Nothing outside them can be reached. Prints the bytes that crossed the link. Status 77 means that this machine
# does not allow it.
set -euo pipefail

# As mpirun's stand-in for ssh: the second word is the host, and the rest is a command for its shell.
if [[ $1 == --remote ]]; then
  exec nsenter --target "$SECOND_HOST" --net --uts sh -c "${*:3}"
fi

if [[ $1 != --inside ]]; then
  unshare --map-root-user --net --uts ip link add near type veth peer name far || exit 77
  exec unshare --map-root-user --net --uts "$0" --inside "$@"
fi

coproc second { exec unshare --net --uts sh -c 'hostname second && echo $$ && exec cat'; }
read -r SECOND_HOST <&"${second[0]}"
export SECOND_HOST
hostname first
ip link add near type veth peer name far netns "$SECOND_HOST"
ip -batch - <<<$'link set lo up\naddress add 10.0.0.1/24 dev near\nlink set near up'
nsenter --target "$SECOND_HOST" --net ip -batch - <<<$'link set lo up\naddress add 10.0.0.2/24 dev far\nlink set far up'

mpirun --allow-run-as-root --bind-to none --host 10.0.0.1:2,10.0.0.2:2 -n 4 -x LSAN_OPTIONS=detect_leaks=0 \
  --prtemca plm_ssh_agent "$(realpath --no-symlinks "$0") --remote" --mca pml ob1 --mca btl self,sm,tcp "${@:2}"
awk '$1 == "near:" { print "crossed", $2 + $10 }' /proc/net/dev
