# One database to another, with no Kafka: one Deployment.
config:
  pipeline: shop-direct
  source:
    url: ${SOURCE_URL}
  sink:
    url: ${TARGET_URL}

secrets:
  SOURCE_URL: {name: shop, key: url}
  TARGET_URL: {name: warehouse, key: url}
