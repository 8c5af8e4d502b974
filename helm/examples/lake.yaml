# Capture by triggers, to a replica and to JSON Lines files on a volume: one Deployment.
config:
  pipeline: shop_lake
  source:
    url: ${SOURCE_URL}
    capture: triggers
    rule:
      - tables: [orders]
      - tables: [orders]
        transfer: data_lake
        lake: file:///mnt/lake
  sink:
    url: ${TARGET_URL}

secrets:
  SOURCE_URL: {name: shop, key: url}
  TARGET_URL: {name: warehouse, key: url}

producer:
  mounts:
    lake: {persistentVolumeClaim: {claimName: lake}}
