# shellcheck shell=bash disable=SC2154
# The schema registry of scripts/servers: Apicurio. A server's folder holds port, pid, log and registry.options.

registry_create() {
    local dir=$1
    [[ -d $apicurio ]] || die "Apicurio is missing" "run scripts/setup --tests"
    mkdir "$dir"
    free_port >"$dir/port"
    make_certificates "$dir"
    printf '%s\n' -Xmx256m -Xss512k -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData \
        "-Djava.io.tmpdir=$dir" -Dquarkus.http.host=127.0.0.1 "-Dquarkus.http.port=$(<"$dir/port")" \
        -jar "$apicurio"/*-runner.jar >"$dir/registry.options"
    registry_start "$dir"
    cat "$dir/port"
}

registry_is_running() {
    [[ -e $1/pid && $(ps -ww -o args= -p "$(<"$1/pid")") == *"$1/registry.options"* ]]
}

registry_start() {
    local deadline=$((SECONDS + 180))
    if registry_is_running "$1"; then die "the server in $1 is running"; fi
    env --chdir="$1" java "@$1/registry.options" </dev/null &>"$1/log" &
    echo $! >"$1/pid"
    until grep -qs 'Installed features' "$1/log"; do
        sleep 0.2
        kill -0 $! 2>/dev/null || die_with_log "$1" "the server in $1 ended"
        ((SECONDS < deadline)) || die_with_log "$1" "the server in $1 did not start"
    done
}

registry_end() {
    registry_is_running "$1" || die "the server in $1 is not running"
    kill "-$2" "$(<"$1/pid")"
    while registry_is_running "$1"; do sleep 0.05; done
}

registry_stop() { registry_end "$1" TERM; }
registry_crash() { registry_end "$1" KILL; }
