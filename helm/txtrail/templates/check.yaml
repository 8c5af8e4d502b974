{{- $it := dict "root" . "process" (include "txtrail.wholePipeline" (dict "root" . "command" "check") | fromJson) }}
{{- $pod := include "txtrail.settings" $it | fromJson }}
{{- $_ := set $it "pod" $pod -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "txtrail.name" . }}-check
  labels: {{- include "txtrail.podLabels" $it | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    {{- with $pod.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  restartPolicy: Never
  {{- include "txtrail.podSpec" $it | nindent 2 }}
