apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "txtrail.name" . }}
  labels: {{- include "txtrail.labels" . | nindent 4 }}
data:
  txtrail.toml: | {{- include "txtrail.toml" . | nindent 4 }}
