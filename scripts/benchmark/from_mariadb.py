"""The contenders that read MariaDB's binlog."""

from .contenders import FINISH_TABLE, Contender, Timing, race
from .databases import MariaDb
from .servers import Servers
from .txtrail import Txtrail
from .workloads import Workload


def new_reader(source: MariaDb) -> str:
    """A query for readers that connect from now on: the thread of an earlier one lingers."""
    now = source.run("SELECT connection_id()")
    return f"SELECT 1 FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%' AND ID > {now}"


class Native(Contender):
    """MariaDB's own replica, with its defaults."""

    source: MariaDb

    def __init__(self, servers: Servers, source: MariaDb, workload: Workload) -> None:
        self.id, self.source, self.workload = f"{source.name}_native", source, workload
        self.target = servers.mariadb_target.create(source.name)

    def attach(self) -> None:
        file, offset = self.source.run("SHOW MASTER STATUS").split()[:2]
        self.target.run(f"""
            {self.workload.schema} {self.workload.seed} {FINISH_TABLE}
            CHANGE MASTER TO master_host = '127.0.0.1', master_port = {self.source.port}, master_user = 'root',
                master_log_file = '{file}', master_log_pos = {offset}, master_use_gtid = no""")

    def measure(self) -> Timing:
        return Timing(self.time_drain(lambda: self.target.run("START SLAVE"), new_reader(self.source)))

    def detach(self) -> None:
        self.target.run("STOP SLAVE; RESET SLAVE ALL")
        super().detach()


class Replica(Contender):
    source: MariaDb

    def __init__(self, servers: Servers, source: MariaDb, workload: Workload) -> None:
        self.id, self.source, self.workload = f"{source.name}_replica", source, workload
        self.target = servers.mariadb_target.create(self.id)
        sink = f'url = "{self.target.url}"\nwrite = ["replica"]'
        self.txtrail = Txtrail(self.id, servers, f'url = "{source.url}"', sink)

    def attach(self) -> None:
        self.txtrail.catch_up()

    def is_alive(self) -> bool:
        return self.txtrail.is_alive()

    def measure(self) -> Timing:
        return Timing(self.time_drain(self.txtrail.start, new_reader(self.source)), self.txtrail.stop())


CONTENDERS: dict[str, type[Native | Replica]] = {"native": Native, "replica": Replica}


def run_once(servers: Servers, name: str, workload: Workload, only: list[str]) -> dict[str, Timing]:
    source = servers.mariadb_source.create(name)
    source.run(f"{workload.schema} {workload.seed} {FINISH_TABLE}")
    contenders: dict[str, Contender] = {
        label: kind(servers, source, workload) for label, kind in CONTENDERS.items() if label in only
    }
    timings = race(name, contenders, lambda: source.run(f"{workload.backlog} INSERT INTO finish VALUES (1)"))
    source.drop()
    return timings
