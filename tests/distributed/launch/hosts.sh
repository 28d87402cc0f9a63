#!/usr/bin/env bash
# Makes a cluster out of network namespaces. They go away with their processes.
#
#   hosts.sh COUNT COMMAND...   Makes the hosts, and runs the command on the switch that joins them.
#                               Host K is called hostK, and has 10.0.0.K on its interface `cable`.
#                               The switch is 10.0.0.254, and its end of that cable is portK.
# The command can use these:
#   hosts.sh --on K COMMAND...  Runs a command on host K.
#   hosts.sh --mpirun ARGS...   Runs mpirun over TCP, and deals its ranks out to hosts 1 and 2.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
self=$(realpath "$0")

case $1 in
  --on)
    # This also mounts the host's own /sys, in which UCX looks for the interfaces.
    # shellcheck disable=SC2016  # The inner shell expands these.
    exec ip netns exec "host$2" unshare --uts sh -c 'hostname "$0" && exec "$@"' "host$2" "${@:3}"
    ;;
  --mpirun)
    exec "$self" --on 1 mpirun --host 10.0.0.1:4,10.0.0.2:4 --map-by node --bind-to none \
      --mca btl self,tcp --mca plm_rsh_agent "$self --as-ssh" "${@:2}"
    ;;
  --as-ssh) # mpirun calls this with an address and a command.
    exec "$self" --on "${2##*.}" sh -c "${*:3}"
    ;;
  --inside)
    mount -t tmpfs private /run
    # No name server can be reached from here, so names come from a file of our own.
    sed 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf >/run/nsswitch.conf
    { echo 127.0.0.1 localhost && seq "$2" | sed 's/.*/10.0.0.& host&/'; } >/run/hosts
    for file in nsswitch.conf hosts; do mount --bind "/run/$file" "/etc/$file"; done
    ip netns attach switch $$ # This keeps the switch if the command moves to a host.
    ip link set lo up
    ip link add name switch up type bridge
    ip address add 10.0.0.254/24 dev switch
    for host in $(seq "$2"); do
      ip netns add "host$host"
      ip link add name "port$host" up master switch type veth peer name cable netns "host$host"
      nsenter "--net=/run/netns/host$host" ip -batch - <<END
link set lo up
link set cable up
address add 10.0.0.$host/24 dev cable
route add default via 10.0.0.254
END
    done
    # The kernel takes up to a second to notice that a cable is plugged in.
    for host in $(seq "$2"); do
      until [[ $(ip link show "port$host") == *"state UP"* &&
        $(ip -netns "host$host" link show cable) == *"state UP"* ]]; do sleep 0.01; done
    done
    exec "${@:3}"
    ;;
  *) exec unshare --map-root-user --net --mount "$self" --inside "$@" ;;
esac
