{{- define "plimsoll.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* Short enough for a StatefulSet, whose pods' labels add a hash to it. */}}
{{- define "plimsoll.fullname" -}}
{{- $name := include "plimsoll.name" . -}}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "plimsoll.selector" -}}
app.kubernetes.io/name: {{ include "plimsoll.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "plimsoll.labels" -}}
{{- merge (include "plimsoll.selector" . | fromYaml) .Values.additionalLabels | toYaml -}}
{{- end -}}

{{/* The metadata of an object in the release's namespace that is named after the release. */}}
{{- define "plimsoll.metadata" -}}
name: {{ include "plimsoll.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "plimsoll.labels" . | nindent 2 }}
{{- end -}}

{{- define "plimsoll.serviceAccount" -}}
{{- $account := .Values.rbac.serviceAccount -}}
{{- $account.name | default (ternary (include "plimsoll.fullname" .) "default" (and .Values.rbac.create $account.create)) -}}
{{- end -}}

{{/* The value that a flag ends up with. Takes the root, the flag's name and its default. */}}
{{- define "plimsoll.flag" -}}
{{- $prefix := printf "--%s=" (index . 1) -}}
{{- $value := index . 2 -}}
{{- range include "plimsoll.arguments" (first .) | fromYamlArray -}}
{{- if hasPrefix $prefix . }}{{ $value = trimPrefix $prefix . }}{{ end -}}
{{- end -}}
{{- $value -}}
{{- end -}}

{{- define "plimsoll.clustered" -}}
{{- if and .Values.persistence.enabled (gt (int .Values.replicaCount) 1) }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.persistence.storageClass }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.persistence.size | quote }}
{{- end -}}
