{{/*
A process is: component, sink, args, `own` (its settings beside `pods`) and `reads` (the parts of the
configuration whose ${NAME}s it needs). Templates return only text, so these give JSON.
*/}}

{{/* The producer, then each sink. */}}
{{- define "txtrail.stages" -}}
{{- $shared := deepCopy .Values.config }}
{{- $sinks := $shared.sink | default list }}
{{- if kindIs "map" $sinks }}{{ $sinks = list $sinks }}{{ end }}
{{- $rules := $shared.source.rule | default list }}
{{- if kindIs "map" $rules }}{{ $rules = list $rules }}{{ end }}

{{- /* What one process alone reads moves out of $shared. */}}
{{- $private := list $shared.source.url $shared.source.mask_key }}
{{- $_ := unset $shared.source "url" }}
{{- $_ := unset $shared.source "mask_key" }}
{{- range $rules }}
  {{- $private = append $private .lake }}
  {{- $_ := unset . "lake" }}
{{- end }}
{{- with $shared.topics }}
  {{- $private = append $private .registry }}
  {{- $_ := unset . "registry" }}
{{- end }}
{{- $stages := list (dict "component" "producer" "args" (list "produce")
      "own" .Values.producer "reads" (list $shared $private)) }}

{{- $names := list }}
{{- range $sinks }}
  {{- $name := .name | default "main" }}
  {{- if has $name $names }}{{ fail (printf "two sinks are named %s; give each a name of its own" $name) }}{{ end }}
  {{- $names = append $names $name }}
  {{- $stages = append $stages (dict "component" (include "txtrail.sinkComponent" $name) "sink" $name
        "args" (list "sink" "--" $name) "own" (get $.Values.sinks $name | default dict) "reads" (list $shared .url .mask_key)) }}
  {{- $_ := unset . "url" }}
  {{- $_ := unset . "mask_key" }}
{{- end }}
{{- range keys .Values.sinks }}
  {{- if not (has . $names) }}{{ fail (printf "sinks.%s is no sink of config.sink, which has %v" . $names) }}{{ end }}
{{- end }}
{{- if and (not (hasKey $shared "kafka")) (not $sinks) }}
  {{- fail "without config.kafka, a pipeline needs a sink" }}
{{- end }}
{{- toJson $stages }}
{{- end }}

{{/* Takes root and a command that needs what all stages need: `run` or `check`. */}}
{{- define "txtrail.wholePipeline" -}}
{{- $own := dict }}
{{- range include "txtrail.stages" .root | fromJsonArray }}
  {{- range $kind, $entries := pick .own "env" "mounts" }}
    {{- range $name, $entry := $entries }}
      {{- if not (deepEqual $entry (dig $kind $name $entry $own)) }}
        {{- fail (printf "%s.%s differs between two pods, and `txtrail %s` needs both; rename one" $kind $name $.command) }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $own = merge $own .own }}
{{- end }}
{{- toJson (dict "component" .command "args" (list .command) "own" $own "reads" .root.Values.config) }}
{{- end }}

{{- define "txtrail.processes" -}}
{{- if hasKey .Values.config "kafka" }}
  {{- include "txtrail.stages" . }}
{{- else -}}
  [{{ include "txtrail.wholePipeline" (dict "root" . "command" "run") }}]
{{- end }}
{{- end }}

{{/* Takes root and a process, and gives `pods` with the process's own settings over it and its Secrets in env. */}}
{{- define "txtrail.settings" -}}
{{- $own := .process.own }}
{{- $pod := mergeOverwrite (deepCopy .root.Values.pods) (omit $own "env" "mounts") }}
{{- /* An entry is replaced whole: two kinds of volume do not merge. */}}
{{- range $kind := list "env" "mounts" }}
  {{- $entries := get $pod $kind | default dict }}
  {{- range $name, $entry := get $own $kind | default dict }}{{ $_ := set $entries $name $entry }}{{ end }}
  {{- $_ := set $pod $kind $entries }}
{{- end }}
{{- range regexFindAll "\\$\\{[A-Za-z0-9_]+\\}" (toJson .process.reads) -1 }}
  {{- $name := trimAll "${}" . }}
  {{- if hasKey $.root.Values.secrets $name }}
    {{- $_ := set $pod.env $name (dict "secretKeyRef" (get $.root.Values.secrets $name)) }}
  {{- else if not (hasKey $pod.env $name) }}
    {{- fail (printf "config has %s, which %s reads; add secrets.%s with a Secret's name and key" . $.process.component $name) }}
  {{- end }}
{{- end }}
{{- toJson $pod }}
{{- end }}
