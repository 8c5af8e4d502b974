{{/* Each takes root, a process, and its settings as `pod`. */}}

{{- define "txtrail.podLabels" -}}
{{- $ours := include "txtrail.labels" .root | fromYaml }}
{{- merge (dict "app.kubernetes.io/component" .process.component) $ours (.pod.labels | default dict) | toYaml }}
{{- end }}

{{- define "txtrail.podSpec" -}}
{{- $values := .root.Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
terminationGracePeriodSeconds: 30
securityContext: {{- toYaml .pod.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .pod "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ include "txtrail.name" .root }}
  - name: tmp
    emptyDir: {}
  {{- range $name, $volume := .pod.mounts }}
  - name: mnt-{{ $name }}
    {{- toYaml $volume | nindent 4 }}
  {{- end }}
containers:
  - name: txtrail
    image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args: {{ toJson .process.args }}
    securityContext: {{- toYaml .pod.securityContext | nindent 6 }}
    resources: {{- toYaml .pod.resources | nindent 6 }}
    volumeMounts:
      - {name: config, mountPath: /etc/txtrail, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- range $name, $_ := .pod.mounts }}
      - {name: mnt-{{ $name }}, mountPath: /mnt/{{ $name }}}
      {{- end }}
    {{- $serves := ne .process.component "check" }}
    {{- $env := dict "TXTRAIL_CONFIG" "/etc/txtrail/txtrail.toml" "TMPDIR" "/tmp" }}
    {{- if $serves }}
    {{- $_ := set $env "TXTRAIL_LISTEN" (printf "%s:%d" $values.listen.host (int $values.listen.port)) }}
    ports:
      - {name: metrics, containerPort: {{ int $values.listen.port }}}
    livenessProbe:
      httpGet: {path: /healthz, port: metrics}
      periodSeconds: 20
      timeoutSeconds: 5
    readinessProbe:
      httpGet: {path: /readyz, port: metrics}
      periodSeconds: 5
      timeoutSeconds: 5
    {{- end }}
    env:
      {{- range $name, $value := merge (deepCopy .pod.env) $env }}
      - name: {{ quote $name }}
        {{- if kindIs "map" $value }}
        valueFrom: {{- toYaml $value | nindent 10 }}
        {{- else }}
        {{- /* Kubernetes expands $(NAME), and reads $$ as $. */}}
        value: {{ replace "$" "$$" $value | quote }}
        {{- end }}
      {{- end }}
{{- end }}
