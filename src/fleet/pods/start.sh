# Runs in a pod: takes rocattach's files from stdin, runs it, and removes them again.
# After the named arguments come the places to try, each with the kilobytes that it may hold, or -1.
id=$1 mode=$2 kilobytes=$3 name=$4 files=$5 command=$6
shift 6
unset LD_PRELOAD
for tool in head mkdir chmod rm du; do
    command -v $tool >/dev/null || { echo rocattach-unfit; exit; }
done

look() {
    groups= title= threads=0
    while read -r line; do groups=$groups$line; done <"$1/cgroup"
    while read -r key value _; do
        case $key in Name:) title=$value ;; Uid:) uid=$value ;; Gid:) gid=$value ;; Threads:) threads=$value ;; esac
    done <"$1/status"
} 2>/dev/null

# The job is taken to be the container's process with the most threads.
look /proc/$$
ours=$groups us="$uid $gid" job="$uid $gid" most=1
[ "$mode" != beside ] || ours=none most=0
for process in /proc/[0-9]*; do
    look "$process"
    case $title in rocattach | loader) continue ;; esac
    case $groups in *"$id"* | "$ours") [ "$threads" -le $most ] || most=$threads job="$uid $gid" ;; esac
done
if [ "$job" != "$us" ] && [ "$mode ${us% *}" != "capable 0" ]; then
    echo "rocattach-user $job"
    exit
fi

here=
trap 'rm -rf "$here"' EXIT
trap exit HUP INT TERM PIPE
while [ -z "$here" ]; do
    [ $# -gt 0 ] || { echo rocattach-unfit; exit; }
    place=$1 most=$2 used=0
    shift 2
    if [ "$most" -ge 0 ]; then
        used=$(du -skx "$place" 2>/dev/null)
        used=${used%%[!0-9]*}
        [ $((${used:-0} + kilobytes)) -le "$most" ] || continue
    fi
    mkdir -m 700 "$place/$name" 2>/dev/null || continue
    here=$place/$name
    # The mount may be noexec.
    { echo : >"$here/test" && chmod 700 "$here/test" && "$here/test"; } 2>/dev/null || { rm -rf "$here"; here=; }
done

# `head` may read ahead, so each file is sent only when it is asked for.
for file in $files; do
    echo rocattach-next
    head -c "${file##*:}" >"$here/${file%:*}" && chmod 700 "$here/${file%:*}" || exit
done
echo rocattach-next
eval "$command"
