# shellcheck shell=bash disable=SC2154
# The S3 part of scripts/servers: SeaweedFS. A server's folder holds port, pid, log, options, s3.json and data/.

s3_create() {
    local dir=$1 service port ports=() options
    [[ -x $seaweedfs/bin/weed ]] || die "SeaweedFS is missing" "run scripts/setup --tests"
    mkdir "$dir" "$dir/data"
    options=(-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false "-dir=$dir/data" -master.volumeSizeLimitMB=64
        -volume.max=100 -volume.minFreeSpace=1MiB -volume.preStopSeconds=0 -master.raftHashicorp
        -master.electionTimeout=1s "-filer.localSocket=$dir/filer.socket"
        -s3 "-s3.config=$dir/s3.json" "-s3.localSocket=$dir/s3.socket" -s3.port.iceberg=0 -s3.iam=false)
    for service in {s3,master,volume,filer}.port{,.grpc}; do
        port=$(free_port)
        while [[ " ${ports[*]} " == *" $port "* ]]; do port=$(free_port); done
        ports+=("$port")
        options+=("-$service=${ports[-1]}")
    done
    printf '%s\n' "${options[@]}" >"$dir/options"
    echo '{"identities": [{"name": "txtrail", "actions": ["Read", "Write", "List"],
        "credentials": [{"accessKey": "txtrail", "secretKey": "s3-secret"}]},
        {"name": "anonymous", "actions": ["Read", "List"]}]}' >"$dir/s3.json"
    echo "${ports[0]}" >"$dir/port"
    s3_start "$dir"
    echo 's3.bucket.create -name lake' |
        (cd "$dir" && timeout 120 "$seaweedfs/bin/weed" shell "-master=127.0.0.1:${ports[2]}.${ports[3]}" \
            "-filer=127.0.0.1:${ports[6]}.${ports[7]}") &>>"$dir/log" || die_with_log "$dir" "cannot make a bucket"
    echo "${ports[0]}"
}

s3_is_running() {
    [[ -e $1/pid && $(ps -ww -o args= -p "$(<"$1/pid")") == *"$1/s3.json"* ]]
}

s3_start() {
    local deadline=$((SECONDS + 180)) options
    if s3_is_running "$1"; then die "the server in $1 is running"; fi
    mapfile -t options <"$1/options"
    env --ignore-environment --chdir="$1" "$seaweedfs/bin/weed" server "${options[@]}" </dev/null &>"$1/log" &
    echo $! >"$1/pid"
    until (: <"/dev/tcp/127.0.0.1/$(<"$1/port")") 2>/dev/null; do
        sleep 0.1
        kill -0 $! 2>/dev/null || die_with_log "$1" "the server in $1 ended"
        ((SECONDS < deadline)) || die_with_log "$1" "the server in $1 did not start"
    done
}

s3_end() {
    s3_is_running "$1" || die "the server in $1 is not running"
    kill "-$2" "$(<"$1/pid")"
    while s3_is_running "$1"; do sleep 0.05; done
    # No option moves these into the folder.
    sed -n 's|^-\(.*\)\.port\.grpc=\(.*\)|/tmp/seaweedfs-\1-grpc-\2.sock|p' "$1/options" | xargs rm -f
}

s3_stop() { s3_end "$1" TERM; }
s3_crash() { s3_end "$1" KILL; }
