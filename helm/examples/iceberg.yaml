# One database to an Iceberg lake in a folder on a volume: one Deployment.
config:
  pipeline: shop_iceberg
  source:
    url: ${SOURCE_URL}
  sink:
    # Readers must see the lake at this same path.
    url: iceberg:/mnt/lake
    commit_interval: 60s
    # Without a volume, each new pod builds its key maps again.
    cache_dir: /mnt/cache

secrets:
  SOURCE_URL: {name: shop, key: url}

sinks:
  main:
    mounts:
      lake: {persistentVolumeClaim: {claimName: lake}}
      cache: {persistentVolumeClaim: {claimName: lake-cache}}
