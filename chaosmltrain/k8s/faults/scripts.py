"""The POSIX shell that runs in the cluster. It is constant: all that varies arrives as arguments.

A script that holds a fault prints "holding BEGAN NOW EVIDENCE" every second, with times in seconds of the
node's uptime, and ends by itself. It exits with 0 only if the fault has lasted its time.
"""

# The exit code of a script that has changed nothing.
UNCHANGED = 3

_COMMON = f"""
refuse() {{ echo "$*"; exit {UNCHANGED}; }}
need() {{ for tool; do command -v "$tool" >/dev/null || refuse "the image has no $tool"; done; }}
holding() {{ read -r now _ </proc/uptime; echo "holding $began $now $1"; }}
trap 'exit 143' TERM INT
"""

# Either back end of iptables filters packets, whichever the node itself uses.
_FIREWALL = r"""
chain=$1
working() {
    for tool in "$1-legacy" "$1-nft" "$1"; do
        "$tool" -w -S INPUT >/dev/null 2>&1 && echo "$tool"
    done
}
heal() {
    left=
    for tool in $(working iptables) $(working ip6tables); do
        {
            "$tool" -w -D INPUT ! -i lo -j "$chain-in"
            "$tool" -w -D OUTPUT ! -o lo -j "$chain-out"
            for way in in out; do "$tool" -w -F "$chain-$way"; "$tool" -w -X "$chain-$way"; done
        } 2>/dev/null
        case $("$tool" -w -S || echo "$chain-") in *"$chain-"*) left=$tool ;; esac
    done
    [ -z "$left" ] && [ -n "$(working iptables)" ] && echo healed
}
"""

# Arguments: the chains' name, seconds, addresses. The evidence is the number of packets dropped.
PARTITION = (
    _COMMON
    + _FIREWALL
    + r"""
seconds=$2
shift 2
[ -n "$PERMIT" ] || refuse "the partition was called off"
need sleep date
for address; do
    case $address in *:*) v6="$v6 $address" ;; *) v4="$v4 $address" ;; esac
done
choose() {
    for chosen in $(working "$1"); do need "$chosen-restore"; return; done
    need "$1"
    refuse "$1 does not work here: $("$1" -w -S 2>&1)"
}
[ -z "$v4" ] || { choose iptables; tool4=$chosen; }
[ -z "$v6" ] || { choose ip6tables; tool6=$chosen; }

cut_off() {
    {
        printf '%s\n' '*filter' ":$chain-in - [0:0]" ":$chain-out - [0:0]"
        for address in $2; do
            printf '%s\n' "-A $chain-in -s $address -j DROP" "-A $chain-out -d $address -j DROP"
        done
        printf '%s\n' "-I INPUT ! -i lo -j $chain-in" "-I OUTPUT ! -o lo -j $chain-out" COMMIT
    } | "$1-restore" -w --noflush || exit 1
    # These need matches that a kernel may lack. The first ends the partition even if this shell is killed.
    expiry=$(date -u -d "@$(($(date +%s) + seconds + 2))" +%Y-%m-%dT%H:%M:%S)
    for way in in out; do
        "$1" -w -I "$chain-$way" -m time --datestart "$expiry" -j RETURN
        # Without neighbour discovery, a peer would get an error instead of silence.
        for type in $3; do "$1" -w -I "$chain-$way" -p ipv6-icmp --icmpv6-type "$type" -j RETURN; done
    done 2>/dev/null
}
report() {
    rules=$(for tool in $tool4 $tool6; do
        "$tool" -w -nvxL "$chain-in" && "$tool" -w -nvxL "$chain-out" || exit
    done 2>/dev/null) || return
    holding "$(echo "$rules" | {
        while read -r packets _ target _; do [ "$target" != DROP ] || sum=$((sum + packets)); done
        echo "${sum:-0}"
    })"
}

read -r began _ </proc/uptime
sleep "$seconds" &
timer=$!
trap 'report; heal' EXIT
[ -z "$v4" ] || cut_off "$tool4" "$v4"
[ -z "$v6" ] || cut_off "$tool6" "$v6" "135 136"
(while report; do sleep 1; done; echo "its rules can no longer be listed"; kill "$timer") &
wait "$timer" 2>/dev/null
"""
)

# Argument: the chains' name.
HEAL = _COMMON + _FIREWALL + "heal"

# Arguments: the resource, seconds, processes, MiB for each. The evidence is CPU ticks used, or KiB held.
STRESS = (
    _COMMON
    + r"""
resource=$1 seconds=$2 processes=$3 mib=$4
need sleep dd stat rm
load() {
    case $resource in
    cpu) while :; do :; done ;;
    memory) exec dd if=/dev/zero of=/dev/null bs="$mib"M ;;
    disk)
        while said=$(dd if=/dev/zero of=/scratch/load bs=1M count="$mib" conv=notrunc,fsync 2>&1); do :; done
        echo "$said" ;;
    esac
}
report() {
    sum=0
    for pid in $pids; do
        read -r _ _ state _ _ _ _ _ _ _ _ _ _ ticks _ <"/proc/$pid/stat" && [ "$state" != Z ] || return
        case $resource in
        cpu) sum=$((sum + ticks)) ;;
        memory) while read -r key kib _; do
            [ "$key" != VmRSS: ] || sum=$((sum + kib))
        done <"/proc/$pid/status" ;;
        disk) sum=$(($(stat -c %s /scratch/load || echo 0) / 1024)) ;;
        esac
    done 2>/dev/null
    holding "$sum"
}

read -r began _ </proc/uptime
sleep "$seconds" &
timer=$!
trap 'kill $pids 2>/dev/null; rm -f /scratch/load' EXIT
while [ "$((processes -= 1))" -ge 0 ]; do
    load &
    pids="$pids $!"
done
(while report; do sleep 1; done; echo "a process of the load has died"; kill "$timer") &
wait "$timer" 2>/dev/null
"""
)


def command(script: str, *arguments: object) -> list[str]:
    """For a container's spec, in which Kubernetes itself would expand a single dollar sign."""
    return [word.replace("$", "$$") for word in ("sh", "-c", script, "chaosmltrain", *map(str, arguments))]
