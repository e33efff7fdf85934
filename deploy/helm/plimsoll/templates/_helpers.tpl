{{- define "plimsoll.ownName" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* Short enough for a StatefulSet, whose pods' labels add a hash to it. */}}
{{- define "plimsoll.ownFullname" -}}
{{- $name := include "plimsoll.ownName" . -}}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "plimsoll.name" -}}
{{- include (include "plimsoll.isUpstream" . | empty | ternary "plimsoll.ownName" "plimsoll.upstreamName") . -}}
{{- end -}}

{{- define "plimsoll.fullname" -}}
{{- include (include "plimsoll.isUpstream" . | empty | ternary "plimsoll.ownFullname" "plimsoll.upstreamFullname") . -}}
{{- end -}}

{{- define "plimsoll.image" -}}
{{- $image := include "plimsoll.isUpstreamImage" . | empty | ternary .Values.image dict -}}
{{- printf "%s:%v" ($image.repository | default .Chart.Name) ($image.tag | default .Chart.AppVersion) -}}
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
{{- $isNamed := and $account.create (or .Values.rbac.create (include "plimsoll.isUpstream" .)) -}}
{{- $account.name | default (empty $isNamed | ternary "default" (include "plimsoll.fullname" .)) -}}
{{- end -}}

{{/* A map whose keys and values are templates, filled in. Takes the root and the map. */}}
{{- define "plimsoll.filled" -}}
{{- $filled := dict -}}
{{- range $key, $value := last . }}{{ $_ := set $filled (tpl $key (first $)) (tpl (toString $value) (first $)) }}{{ end -}}
{{- toYaml $filled -}}
{{- end -}}

{{/* Every value that a flag is given, as a YAML list. Takes the root and the flag's name. */}}
{{- define "plimsoll.flagValues" -}}
{{- $flag := print "--" (last .) -}}
{{- $values := list -}}
{{- $previous := "" -}}
{{- range include "plimsoll.arguments" (first .) | fromYamlArray | toStrings -}}
{{- if eq . $flag -}}
{{- $values = append $values "true" -}}
{{- else if hasPrefix (print $flag "=") . -}}
{{- $values = append $values (trimPrefix (print $flag "=") .) -}}
{{- else if and (eq $previous $flag) (not (hasPrefix "-" .)) -}}
{{- $values = append (initial $values) . -}}
{{- end -}}
{{- $previous = . -}}
{{- end -}}
{{- toYaml $values -}}
{{- end -}}

{{/* The value that a flag ends up with. Takes the root, the flag's name and its default. */}}
{{- define "plimsoll.flag" -}}
{{- prepend (include "plimsoll.flagValues" (initial .) | fromYamlArray) (last .) | last -}}
{{- end -}}

{{/* Not empty if the daemon reads this value as a switch that is on. */}}
{{- define "plimsoll.isOn" -}}
{{- if has (toString . | lower) (list "true" "t" "1" "yes" "on") }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.isOff" -}}
{{- if has (toString . | lower) (list "false" "f" "0" "no" "off") }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.clustered" -}}
{{- if and .Values.persistence.enabled (gt (int .Values.replicaCount) 1) }}true{{ end -}}
{{- end -}}

{{- define "plimsoll.workloadKind" -}}
{{- include "plimsoll.clustered" . | empty | ternary "Deployment" "StatefulSet" -}}
{{- end -}}

{{/* It cannot change in an upgrade, and Cluster Autoscaler's chart has podLabels in it. */}}
{{- define "plimsoll.workloadSelector" -}}
{{- $own := include "plimsoll.selector" . | fromYaml -}}
{{- if include "plimsoll.isUpstream" . }}{{ $own = merge $own .Values.podLabels }}{{ end -}}
{{- .Values.deployment.selector | default $own | toYaml -}}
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
