{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "txtrail.name" . }}
  labels: {{- merge (include "txtrail.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "txtrail.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      honorLabels: true
      {{- /* So that `up` has them too. */}}
      relabelings:
        {{- range list "pipeline" "role" "sink" }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_annotation_txtrail_{{ . }}]
          targetLabel: {{ . }}
        {{- end }}
{{- end }}
