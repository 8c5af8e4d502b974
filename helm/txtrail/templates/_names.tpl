{{/* A Service's name starts with a letter and has no dots, which a release's need not. */}}
{{- define "txtrail.name" -}}
{{ hasPrefix "txtrail" .Release.Name | ternary "" "txtrail-" }}{{ .Release.Name | replace "." "-" }}
{{- end }}

{{- define "txtrail.selector" -}}
app.kubernetes.io/name: txtrail
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "txtrail.labels" -}}
{{ include "txtrail.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes a sink's name. One that Kubernetes would refuse is folded, and a hash keeps `a_b` apart from `a.b`. */}}
{{- define "txtrail.sinkComponent" -}}
{{- if regexMatch "^[a-z0-9-]*[a-z0-9]$" . -}}
sink-{{ . }}
{{- else -}}
sink-{{ regexReplaceAll "[_.]" (lower .) "-" }}-{{ sha256sum . | trunc 6 }}
{{- end }}
{{- end }}
