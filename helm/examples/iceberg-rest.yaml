# One database to an Iceberg lake behind a REST catalog, with its files in S3: one Deployment.
config:
  pipeline: shop_rest
  source:
    url: ${SOURCE_URL}
  sink:
    url: iceberg+https://catalog.example/api/catalog?warehouse=shop&credential=${CATALOG_CREDENTIAL}
    cache_dir: /mnt/cache

secrets:
  SOURCE_URL: {name: shop, key: url}
  # ID:SECRET, for OAuth2.
  CATALOG_CREDENTIAL: {name: catalog, key: credential}

sinks:
  main:
    # A catalog that vends credentials, or a pod that has a role, needs no key.
    env:
      AWS_REGION: eu-central-1
      AWS_ACCESS_KEY_ID: {secretKeyRef: {name: s3, key: id}}
      AWS_SECRET_ACCESS_KEY: {secretKeyRef: {name: s3, key: secret}}
    mounts:
      cache: {emptyDir: {sizeLimit: 10Gi}}
