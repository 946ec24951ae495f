#!/bin/busybox sh
# The first process of the emulated machine. Each step prints `@ NAME EXIT-CODE` after its output.
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin TERM=dumb
mount -t proc proc /proc
mount -t devtmpfs dev /dev
echo user:x:1000:1000::/work:/bin/sh >>/etc/passwd
cd /work

step() {
    name=$1
    shift
    "$@" 2>&1
    echo "@ $name $?"
}
as_user() { su user -c "$*"; }
await() { until "$@"; do sleep 0.1; done; }
yama() { echo "$1" >/proc/sys/kernel/yama/ptrace_scope; }
is_listed() { rocattach list | grep -q "$1"; }

# Starts the user's job with these variables. It takes commands on descriptor 3.
start_job() {
    rm -f commands answers events gate
    mkfifo commands
    as_user "ROCP_TOOL_ATTACH=1 STANDIN_LOG=/work/events $* exec job" <commands >answers &
    exec 3>commands
    await grep -qs ready answers
    pid=$(sed -n 's/^process job //p' answers)
    capture="rocattach --pid $pid --duration 0s --kernel-trace -d /tmp/out-$pid"
    mkdir -m 777 "/tmp/out-$pid"
}

end_job() {
    echo check >&3
    exec 3>&-
    wait
    tail -n 1 answers
}

step kernel uname -r

yama 0
start_job LD_PRELOAD=/usr/lib/libunwilling.so
step capture as_user "$capture --cycles 2"

$capture -e ROCP_STANDIN_ATTACH=gate:/work/gate &
attacher=$!
is_in_the_call() { [ "$(grep -c '^attach ' events)" = 3 ]; }
await is_in_the_call
kill -KILL $attacher
step killed wait $attacher
touch gate
await is_listed attached
step stop rocattach stop --pid "$pid"

for scope in 1 2; do
    yama $scope
    step "user-$scope" as_user "$capture"
    step "root-$scope" $capture
done
step job end_job

yama 1
start_job
step willing-1 as_user "$capture"
yama 3
step root-3 $capture
step willing-job end_job
reboot -f
