{{- if .Values.prometheusRule.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "txtrail.name" . }}
  labels: {{- merge (include "txtrail.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "alerts/txtrail.yaml" | nindent 2 }}
{{- end }}
