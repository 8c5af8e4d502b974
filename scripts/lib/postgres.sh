# shellcheck shell=bash disable=SC2154
# The PostgreSQL half of scripts/servers. A server's folder holds port, log, data/ and a link to its bin/.

# Runs one of the server's programs as the user who owns its files.
postgres_run() {
    local dir=$1 command=("$1/bin/$2" "${@:3}")
    if ((EUID == 0)); then
        command=(setpriv --reuid postgres --regid postgres --clear-groups "${command[@]}")
    fi
    (cd "$dir" && "${command[@]}" </dev/null >/dev/null) || die_with_log "$dir" "$2 failed in $dir"
}

postgres_prepare() {
    local dir=$1 bin=$2
    mkdir "$dir"
    ln -s "$bin" "$dir/bin"
    free_port >"$dir/port"
    touch "$dir/log"
    if ((EUID == 0)); then
        chown --recursive --no-dereference postgres: "$dir"
    fi
}

# Later lines win, so a caller's settings override the defaults, and a standby's its primary's.
postgres_configure() {
    local dir=$1 setting
    shift
    for setting in "port=$(<"$dir/port")" "$@"; do
        echo "${setting%%=*} = '${setting#*=}'"
    done >>"$dir/data/postgresql.conf"
}

postgres_create() {
    local dir=$1 bin='' connection=host argument
    local settings=(listen_addresses=127.0.0.1 unix_socket_directories= wal_level=logical timezone=UTC
        max_replication_slots=64 max_wal_senders=64 max_connections=200)
    for argument in "${@:2}"; do
        case $argument in
            --18) bin=$postgres_18/bin ;;
            --tls)
                connection=hostssl
                settings+=(ssl=on "ssl_cert_file=$dir/server.pem" "ssl_key_file=$dir/server.key")
                ;;
            *=*) settings+=("$argument") ;;
            *) die "$argument is neither an option nor SETTING=VALUE" ;;
        esac
    done
    [[ -n $bin ]] || bin=$(postgres_bin) || die "PostgreSQL is missing" "run scripts/setup, or correct PG_BIN"
    [[ -x $bin/initdb ]] || die "PostgreSQL 18 is missing" "run scripts/setup --tests"

    postgres_prepare "$dir" "$bin"
    if [[ $connection == hostssl ]]; then
        make_certificates "$dir"
        chown --reference="$dir" "$dir"/server.*
    fi
    postgres_run "$dir" initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --locale=C.UTF-8 data
    printf '%s\n' "host all,replication postgres 127.0.0.1/32 trust" \
        "$connection all all 127.0.0.1/32 scram-sha-256" >"$dir/data/pg_hba.conf"
    postgres_configure "$dir" "${settings[@]}"
    postgres_start "$dir"
    cat "$dir/port"
}

postgres_create_standby() {
    local dir=$1 primary=$2
    postgres_prepare "$dir" "$(readlink "$primary/bin")"
    postgres_run "$dir" pg_basebackup --pgdata=data --no-sync --checkpoint=fast --write-recovery-conf \
        --create-slot --slot=standby --dbname="host=127.0.0.1 port=$(<"$primary/port") user=postgres dbname=postgres"
    postgres_configure "$dir" hot_standby_feedback=on sync_replication_slots=on "${@:3}"
    postgres_start "$dir"
    cat "$dir/port"
}

postgres_start() { postgres_run "$1" pg_ctl start --pgdata=data --log=log; }
postgres_stop() { postgres_run "$1" pg_ctl stop --pgdata=data --mode=fast; }
postgres_crash() { postgres_run "$1" pg_ctl stop --pgdata=data --mode=immediate; }
