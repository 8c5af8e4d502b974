{{/* Helm holds every number as a float, so its toToml writes 3 as 3.0, which is no integer to txtrail. */}}

{{/* A scalar or a list of them. JSON's are TOML's, but for two characters that TOML or YAML takes only escaped. */}}
{{- define "txtrail.tomlValue" -}}
{{ toRawJson . | replace "\u007f" "\\u007f" | replace "\u0085" "\\u0085" }}
{{- end }}

{{/* Takes a table, and the start of its inner tables' headers. */}}
{{- define "txtrail.tomlTable" -}}
{{- $inner := "" }}
{{- range $key, $value := .table }}
  {{- $name := regexMatch "^[A-Za-z0-9_-]+$" $key | ternary $key (include "txtrail.tomlValue" $key) }}
  {{- $path := print $.path $name }}
  {{- if kindIs "map" $value }}
    {{- $body := include "txtrail.tomlTable" (dict "table" $value "path" (print $path ".")) }}
    {{- $inner = printf "%s\n[%s]\n%s" $inner $path $body }}
  {{- else if and (kindIs "slice" $value) $value (kindIs "map" (first $value)) }}
    {{- range $value }}
      {{- $body := include "txtrail.tomlTable" (dict "table" . "path" (print $path ".")) }}
      {{- $inner = printf "%s\n[[%s]]\n%s" $inner $path $body }}
    {{- end }}
  {{- else if not (kindIs "invalid" $value) }}
    {{- printf "%s = %s\n" $name (include "txtrail.tomlValue" $value) }}
  {{- end }}
{{- end }}
{{- $inner }}
{{- end }}

{{- define "txtrail.toml" -}}
{{ include "txtrail.tomlTable" (dict "table" .Values.config "path" "") | trim }}
{{- end }}
