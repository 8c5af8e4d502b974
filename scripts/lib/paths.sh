# shellcheck shell=bash disable=SC2034
# Where scripts/setup puts things, for the scripts that use them.

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/txtrail
venv=$cache/venv
kafka_version=4.4.0
kafka_jars=$cache/kafka-and-tools-$kafka_version
debezium_version=3.6.0.Final
connect_jars=$cache/connect-$debezium_version
debezium_mysql_version=3.2.0.Final
connect_mysql_jars=$cache/connect-mysql-$debezium_mysql_version
apicurio_version=2.3.1.Final
apicurio=$cache/apicurio-$apicurio_version
iceberg_version=1.12.0
iceberg_jars=$cache/iceberg-$iceberg_version
lake_readers=$cache/lake-readers
prometheus=$cache/prometheus

# PostgreSQL refuses to run as root, and the user `postgres` cannot enter root's home.
if ((EUID == 0)); then
    conda_servers=/var/cache/txtrail
else
    conda_servers=$cache
fi
postgres_14=$conda_servers/postgresql-14
postgres_18=$conda_servers/postgresql-18
mysql_8_0=$conda_servers/mysql-8.0
mysql_8=$conda_servers/mysql-8.4
mysql_9=$conda_servers/mysql-9
seaweedfs=$conda_servers/seaweedfs-4
pgbouncer=$conda_servers/debian-pgbouncer
kubernetes=$conda_servers/kubernetes-1.34

die() {
    echo "error: $1" >&2
    if (($# > 1)); then echo "help: $2" >&2; fi
    exit 1
}

# Prints the folder of PostgreSQL's server programs: PG_BIN, else Debian's newest, else the PATH's.
postgres_bin() {
    local initdb
    if [[ -n ${PG_BIN:-} ]]; then
        initdb=$PG_BIN/initdb
    else
        initdb=$(compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1) ||
            initdb=$(command -v initdb) || return 1
    fi
    [[ -x $initdb ]] && dirname "$(realpath "$initdb")"
}

# Debian keeps it in a folder that only root's PATH has.
mariadb_program() { PATH=$PATH:/usr/sbin command -v mariadbd; }
