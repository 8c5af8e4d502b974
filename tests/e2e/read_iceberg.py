"""Reads Iceberg tables with Apache's pyiceberg, and answers SQL about them with DuckDB.

Each line of standard input is a request in JSON: `sql`, and either `folder` or `rest`, a REST catalog's properties.
Each answer is a line with `rows` or `error`. Rows look as psql prints them: `1|text|t|NULL`.

A query sees the tables whose names it has, and a folder's tables as they were at one moment. `"orders$snapshots"`
and `"orders$files"` are pyiceberg's metadata tables, and `"orders$columns"` has each column's `name`, `type` and `id`.
"""

import json
import re
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow  # type: ignore[import-untyped]
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

DUCKDB = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
DUCKDB.execute("SET GLOBAL TimeZone = 'UTC'")


@contextmanager
def open_catalog(request: dict[str, Any]) -> Iterator[Catalog]:
    if "rest" in request:
        yield RestCatalog("txtrail", **request["rest"])
        return
    with tempfile.NamedTemporaryFile() as copy:
        path = Path(request["folder"], "catalog.db")
        if path.exists():
            with (
                closing(sqlite3.connect(path.as_uri() + "?mode=ro", timeout=60, uri=True)) as original,
                closing(sqlite3.connect(copy.name)) as moment,
            ):
                original.backup(moment)
        catalog = SqlCatalog("txtrail", uri=f"sqlite:///{copy.name}")
        with closing(catalog):
            yield catalog


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def contents(table: Table, part: str) -> Any:
    if part == "columns":
        fields = table.schema().fields
        return pyarrow.Table.from_pylist(
            [{"name": f.name, "type": str(f.field_type), "id": f.field_id} for f in fields]
        )
    return getattr(table.inspect, part)() if part else table.scan().to_arrow()


def answer(catalog: Catalog, sql: str, database: duckdb.DuckDBPyConnection) -> list[str]:
    namespaces = sorted(catalog.list_namespaces(), key=lambda namespace: namespace == ("txtrail",))
    wanted = []
    for namespace in namespaces:
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(namespace[0])}")
        for *_, name in catalog.list_tables(namespace):
            mentions = re.findall(rf"(?<![\w$]){re.escape(quote(name)[1:-1])}(?:\$(\w+))?(?![\w$])", sql, re.I)
            if mentions:
                wanted.append((namespace[0], name, set(mentions), catalog.load_table((*namespace, name))))
    for schema, name, parts, table in wanted:
        for part in parts:
            copy = f"{quote(schema)}.{quote(f'{name}${part}' if part else name)}"
            database.register("txtrail_scanned", contents(table, part))
            database.execute(f"CREATE TABLE {copy} AS FROM txtrail_scanned")
    if namespaces:
        database.execute("SET search_path = ?", [",".join(f"lake.{quote(namespace[0])}" for namespace in namespaces)])
    found = database.sql(sql)
    texts = [
        f"left(#{place}::VARCHAR, 1)" if str(kind) == "BOOLEAN" else f"#{place}::VARCHAR"
        for place, kind in enumerate(found.types, 1)
    ]
    rows = found.project(", ".join(texts)).fetchall()
    return ["|".join("NULL" if value is None else value for value in row) for row in rows]


for line in sys.stdin:
    request = json.loads(line)
    DUCKDB.execute("ATTACH ':memory:' AS lake")
    try:
        with open_catalog(request) as catalog, DUCKDB.cursor() as database:
            database.execute("USE lake")
            print(json.dumps({"rows": answer(catalog, request["sql"], database)}), flush=True)
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}\n"}), flush=True)
    DUCKDB.execute("DETACH lake")
