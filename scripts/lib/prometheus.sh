# shellcheck shell=bash disable=SC2154
# The Prometheus of scripts/servers. A server's folder holds port, pid, log, prometheus.yml and data/.

prometheus_create() {
    local dir=$1 configuration=$2
    [[ -d $prometheus ]] || die "Prometheus is missing" "run scripts/setup --tests"
    mkdir "$dir"
    free_port >"$dir/port"
    cp "$configuration" "$dir/prometheus.yml"
    prometheus_start "$dir"
    cat "$dir/port"
}

prometheus_is_running() {
    [[ -e $1/pid && $(ps -ww -o args= -p "$(<"$1/pid")") == *"$1/prometheus.yml"* ]]
}

prometheus_start() {
    local deadline=$((SECONDS + 180))
    if prometheus_is_running "$1"; then die "the server in $1 is running"; fi
    "$prometheus/usr/bin/prometheus" "--config.file=$1/prometheus.yml" "--storage.tsdb.path=$1/data" \
        "--web.listen-address=127.0.0.1:$(<"$1/port")" </dev/null &>"$1/log" &
    echo $! >"$1/pid"
    until grep -qs 'Server is ready' "$1/log"; do
        sleep 0.1
        kill -0 $! 2>/dev/null || die_with_log "$1" "the server in $1 ended"
        ((SECONDS < deadline)) || die_with_log "$1" "the server in $1 did not start"
    done
}

prometheus_end() {
    prometheus_is_running "$1" || die "the server in $1 is not running"
    kill "-$2" "$(<"$1/pid")"
    while prometheus_is_running "$1"; do sleep 0.05; done
}

prometheus_stop() { prometheus_end "$1" TERM; }
prometheus_crash() { prometheus_end "$1" KILL; }
