#!/usr/bin/env bash
# Usage: two_hosts.sh [mpirun's arguments]
# Runs mpirun across two network namespaces that only TCP over a virtual cable joins. Both go away
# with their processes. Without arguments it only tries whether it may make them.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
self=$(realpath "$0")

case ${1:-} in
  --as-ssh) # mpirun calls this with a host and a command.
    shift 2
    exec nsenter --net=/run/netns/second unshare --uts sh -c "hostname second && $*"
    ;;
  --inside)
    shift
    mount -t tmpfs private /run
    ip netns add second
    ip link add cable type veth peer name cable netns second
    for step in 'link set lo up' 'link set cable up'; do
      read -ra words <<<"$step"
      ip "${words[@]}"
      nsenter --net=/run/netns/second ip "${words[@]}"
    done
    ip address add 10.0.0.1/24 dev cable
    nsenter --net=/run/netns/second ip address add 10.0.0.2/24 dev cable
    (($# > 0)) || exit 0
    exec mpirun --host 10.0.0.1:4,10.0.0.2:4 --map-by node --bind-to none --mca btl self,tcp \
      --mca plm_rsh_agent "$self --as-ssh" "$@"
    ;;
  *) exec unshare --map-root-user --net --mount "$self" --inside "$@" ;;
esac
