"""Reads a pipeline's log a whole transaction at a time, up to its end, knowing only the Avro schema.

usage: read_log.py BROKERS PIPELINE        (pip install confluent-kafka avro)
"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import avro.io
import avro.schema
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

SCHEMA: Any = avro.schema.parse((Path(__file__).parent.parent / "schemas/message.avsc").read_text())
OPERATION = SCHEMA.fields_dict["operations"].type.items
HEADER = b"\xc3\x01" + SCHEMA.fingerprint()


def decode(schema: Any, data: bytes) -> Any:
    return avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(data)))


def messages(brokers: str, topic: str) -> Iterator[Any]:
    settings = {"isolation.level": "read_committed", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "example", **settings})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while (record := consumer.poll()) is not None:
        if error := record.error():
            if error.code() == KafkaError._PARTITION_EOF:
                return
            raise KafkaException(error)
        value = record.value() or b""
        if not value.startswith(HEADER):
            raise SystemExit("a message of another format")
        yield decode(SCHEMA, value[len(HEADER) :])


def transactions(log: Iterator[Any]) -> Iterator[tuple[str, list[Any]]]:
    stream, sequence, fragments = None, 0, b""
    operations: list[Any] = []
    for message in log:
        if message["stream"] == stream and message["sequence"] <= sequence:
            continue
        if (message["stream"], message["sequence"]) != (stream or message["stream"], sequence + 1):
            raise SystemExit("the log has a gap")
        stream, sequence = message["stream"], message["sequence"]
        if message["part"] == 0:
            operations, fragments = [], b""
        for operation in message["operations"]:
            if "data" not in operation:
                operations.append(operation)
                continue
            fragments += operation["data"]
            if operation["last"]:
                operations.append(decode(OPERATION, fragments))
                fragments = b""
        if message["last"]:
            yield message["transaction_id"], operations


def main() -> None:
    tables = {}
    for transaction, operations in transactions(messages(sys.argv[1], f"{sys.argv[2]}.log")):
        for operation in operations:
            if "definition" in operation:
                tables[operation["definition"]["id"]] = operation["definition"]
            elif "kind" in operation:
                table = tables[operation["table"]]
                names = [column["name"] for column in table["columns"]]
                row = dict(zip(names, operation["new"] or operation["old"], strict=False))
                print(transaction or "-", operation["kind"], table["name"], row)


if __name__ == "__main__":
    main()
