"""Drains one backlog with each contender in turn, checks every copy against the source, and prints the medians.

A ratio is speed against the native subscription's in the same run, or for `load` against COPY's.
Every contender reads whole old rows (REPLICA IDENTITY FULL).
"""

import argparse
import signal
import sys
from pathlib import Path

from .contenders import FINISH_TABLE, LOADING, STREAMING, Timing
from .report import Figure, chart, summarise, table
from .servers import Servers, start_servers
from .workloads import WORKLOADS, Workload


def parse_arguments() -> argparse.Namespace:
    workloads = "\n".join(f"  {name:9} {make.__doc__}" for name, make in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog=f"workloads:\n{workloads}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    contenders = list(STREAMING | LOADING)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD", help="default: all")
    parser.add_argument("--only", default=",".join(contenders), metavar="NAMES", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows; default: %(default)s")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="also write a bar chart")
    arguments = parser.parse_args()
    arguments.only = arguments.only.split(",")
    if unknown := (set(arguments.workloads) - set(WORKLOADS)) | (set(arguments.only) - set(contenders)):
        parser.error(f"no such workload or contender: {', '.join(sorted(unknown))}")
    if arguments.runs < 1 or arguments.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return arguments


def run_once(servers: Servers, name: str, workload: Workload, only: list[str]) -> dict[str, Timing]:
    source = servers.source.create(name)
    identities = "".join(f"ALTER TABLE {table} REPLICA IDENTITY FULL;" for table in workload.tables)
    source.run(f"""{workload.schema} {workload.seed} {identities} {FINISH_TABLE} VACUUM ANALYZE;
                   CREATE PUBLICATION workload FOR TABLE finish, {", ".join(workload.tables)}""")
    kinds = STREAMING if workload.backlog else LOADING
    contenders = {label: kind(label, servers, source, workload) for label, kind in kinds.items() if label in only}
    for contender in contenders.values():
        contender.attach()
    source.run(f"{workload.backlog} RESET synchronous_commit; INSERT INTO finish VALUES (1)")

    timings = {}
    for label, contender in contenders.items():
        contender.target.run("ANALYZE; CHECKPOINT")
        source.run("CHECKPOINT")
        timings[label] = contender.measure()
        contender.check()
        contender.detach()
        print(f"{name}, {label}: {timings[label].seconds:.2f} s", file=sys.stderr)
    servers.source.run(f"DROP DATABASE {name} WITH (FORCE)")
    return timings


def main() -> None:
    arguments = parse_arguments()
    # As an exception, so that the servers are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    figures: list[Figure] = []
    with start_servers() as servers:
        for name in dict.fromkeys(arguments.workloads):
            workload = WORKLOADS[name](arguments.scale)
            runs = [run_once(servers, f"{name}_{n + 1}", workload, arguments.only) for n in range(arguments.runs)]
            figures += summarise(name, workload.changes, runs)
    if not figures:
        raise SystemExit("error: none of these contenders runs these workloads")
    print(table(figures))
    if arguments.svg:
        arguments.svg.write_text(chart(figures))


if __name__ == "__main__":
    main()
