# shellcheck shell=bash disable=SC2154
# The Iceberg REST catalog of scripts/servers. A server's folder holds port, pid, log, iceberg.options and catalog.db.

iceberg_create() {
    local dir=$1 s3=${2:-} endpoint=()
    [[ -d $iceberg_jars ]] || die "Iceberg's jars are missing" "run scripts/setup --tests"
    if [[ -n $s3 ]]; then endpoint=("http://127.0.0.1:$(<"$s3/port")"); fi
    mkdir "$dir"
    free_port >"$dir/port"
    printf '"%s"\n' -Xmx384m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData "-Djava.io.tmpdir=$dir" \
        -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -Daws.disableEc2Metadata=true \
        -Dorg.slf4j.simpleLogger.log.org.apache.iceberg.rest.RESTCatalogServlet=off \
        -cp "$(printf '%s:' "$iceberg_jars"/*.jar)" \
        "$project/scripts/lib/RestCatalog.java" "$(<"$dir/port")" "${endpoint[@]}" >"$dir/iceberg.options"
    iceberg_start "$dir"
    cat "$dir/port"
}

iceberg_is_running() {
    [[ -e $1/pid && $(ps -ww -o args= -p "$(<"$1/pid")") == *"$1/iceberg.options"* ]]
}

iceberg_start() {
    local deadline=$((SECONDS + 180))
    if iceberg_is_running "$1"; then die "the server in $1 is running"; fi
    : >"$1/log"
    env --ignore-environment --chdir="$1" PATH="$PATH" LC_ALL=C.UTF-8 java "@$1/iceberg.options" </dev/null &>>"$1/log" &
    echo $! >"$1/pid"
    until grep -qsx ready "$1/log"; do
        sleep 0.1
        kill -0 $! 2>/dev/null || die_with_log "$1" "the server in $1 ended"
        ((SECONDS < deadline)) || die_with_log "$1" "the server in $1 did not start"
    done
}

iceberg_end() {
    iceberg_is_running "$1" || die "the server in $1 is not running"
    kill "-$2" "$(<"$1/pid")"
    while iceberg_is_running "$1"; do sleep 0.05; done
}

iceberg_stop() { iceberg_end "$1" TERM; }
iceberg_crash() { iceberg_end "$1" KILL; }
