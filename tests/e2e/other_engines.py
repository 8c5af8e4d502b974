"""Runs SQL in another engine on a lake in a folder, and prints its rows as `1|text|NULL`.

other_engines.py spark FOLDER SQL...              tables are named as `public.orders`
other_engines.py clickhouse FOLDER TABLE SQL      `{table}` in the SQL stands for that table
"""

import os
import sqlite3
import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path


def show(rows: Iterable[Iterable[object]]) -> None:
    for row in rows:
        print("|".join("NULL" if value is None else str(value) for value in row))


def spark(folder: Path, statements: list[str]) -> None:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession  # type: ignore[import-not-found]

    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "spark.master": "local[1]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraClassPath": f"{sys.prefix}/jars/*",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.warehouse.dir": scratch,
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.defaultCatalog": "txtrail",
            "spark.sql.catalog.txtrail": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.txtrail.type": "jdbc",
            "spark.sql.catalog.txtrail.uri": f"jdbc:sqlite:{folder}/catalog.db",
            "spark.sql.catalog.txtrail.warehouse": str(folder),
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            for statement in statements:
                rows = session.sql(statement).collect()
                show(rows if statement.startswith("SELECT") else [])


def clickhouse(folder: Path, table: str, sql: str) -> None:
    import chdb  # type: ignore[import-not-found]

    with closing(sqlite3.connect(folder / "catalog.db")) as catalog:
        find = "SELECT metadata_location FROM iceberg_tables WHERE table_namespace || '.' || table_name = ?"
        metadata = Path(catalog.execute(find, [table]).fetchone()[0].removeprefix("file://"))
    os.chdir(folder)
    source = (
        f"icebergLocal('{metadata.parent.parent}', SETTINGS iceberg_metadata_file_path = 'metadata/{metadata.name}')"
    )
    sql = sql.format(table=source) + " SETTINGS cast_keep_nullable = 1"
    lines = chdb.query(sql, "TabSeparatedRaw").bytes().decode().splitlines()
    show([None if value == "\\N" else value for value in line.split("\t")] for line in lines)


if sys.argv[1] == "spark":
    spark(Path(sys.argv[2]), sys.argv[3:])
else:
    clickhouse(Path(sys.argv[2]), *sys.argv[3:])
