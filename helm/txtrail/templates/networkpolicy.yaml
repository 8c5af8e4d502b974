{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "txtrail.name" . }}
  labels: {{- include "txtrail.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "txtrail.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- /* A rule with no peers would admit everyone. */}}
  {{- with $policy.from }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - {protocol: TCP, port: metrics}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
