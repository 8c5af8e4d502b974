{{- range $process := include "txtrail.processes" . | fromJsonArray }}
{{- $it := dict "root" $ "process" $process }}
{{- $pod := include "txtrail.settings" $it | fromJson }}
{{- $_ := set $it "pod" $pod }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "txtrail.name" $ }}-{{ .component }}
  labels:
    {{- include "txtrail.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  {{- /* A second copy would only fence the first. */}}
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "txtrail.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  template:
    metadata:
      labels: {{- include "txtrail.podLabels" $it | nindent 8 }}
      annotations:
        checksum/config: {{ include "txtrail.toml" $ | sha256sum | quote }}
        {{- /* Not labels, whose values cannot hold every name. */}}
        txtrail/pipeline: {{ quote $.Values.config.pipeline }}
        txtrail/role: {{ .sink | empty | ternary "producer" "sink" }}
        {{- with .sink }}
        txtrail/sink: {{ quote . }}
        {{- end }}
        {{- with $pod.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec: {{- include "txtrail.podSpec" $it | nindent 6 }}
{{- end }}
