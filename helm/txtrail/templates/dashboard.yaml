{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "txtrail.name" . }}-dashboard
  labels: {{- merge (include "txtrail.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
  {{- with .Values.dashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  txtrail.json: | {{- .Files.Get "dashboards/txtrail.json" | nindent 4 }}
{{- end }}
