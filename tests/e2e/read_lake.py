"""Prints what DuckDB answers about a lake's files, as they are.

usage: read_lake.py FOLDER_OR_BUCKET_URL QUERY...
"""

import os
import sys
import tempfile
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import duckdb


def download(bucket: str, folder: Path) -> Path:
    """DuckDB would have to fetch an extension to read S3 by itself."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for key in ElementTree.parse(opener.open(f"{bucket}?list-type=2")).iterfind(".//{*}Key"):
        file = folder / str(key.text)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(opener.open(f"{bucket}/{key.text}").read())
    return folder


def main() -> None:
    place, *queries = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(download(place, Path(scratch)) if place.startswith("http:") else place)
        connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
        for query in queries:
            for row in connection.execute(query).fetchall():
                print(*("NULL" if value is None else value for value in row), sep="|")


if __name__ == "__main__":
    main()
