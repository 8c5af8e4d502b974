"""Builds a table from its topic, in Debezium's envelope and JSON, and prints it.

usage: read_topic.py BROKERS TOPIC        (pip install confluent-kafka)
"""

import json
import sys
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition


def main() -> None:
    brokers, topic = sys.argv[1:]
    # Only with read_committed does each change come once.
    settings = {"isolation.level": "read_committed", "enable.auto.commit": False, "enable.partition.eof": True}
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "example", **settings})
    unread = set(consumer.list_topics(topic).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])

    rows: dict[bytes, Any] = {}
    while unread and (record := consumer.poll()) is not None:
        key, value = record.key(), record.value()
        if error := record.error():
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            unread -= {record.partition()}
        elif key and value and (after := json.loads(value)["payload"]["after"]):
            rows[key] = after
        elif key:
            rows.pop(key, None)
    print(*sorted(map(json.dumps, rows.values())), sep="\n")


if __name__ == "__main__":
    main()
