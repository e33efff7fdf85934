{{/* Brings the values to one form, and refuses those that cannot be honoured. Every file starts with it. */}}
{{- define "plimsoll.prepare" -}}
{{- $v := .Values -}}
{{- if not (hasKey $v "prepared") -}}
{{- $_ := set $v "prepared" true -}}

{{- /* Helm drops a key that is null. */ -}}
{{- range list "image" "autoDiscovery" "persistence" "nats" "api" "rbac" "service" "serviceMonitor" "prometheusRule" "networkPolicy" "deployment" "vpa" "policy" "prices" "additionalLabels" "podLabels" "podAnnotations" -}}
{{- $_ := set $v . (get $v . | default dict) -}}
{{- end -}}
{{- $_ := set $v.rbac "serviceAccount" ($v.rbac.serviceAccount | default dict) -}}
{{- /* `helm upgrade --reuse-values` brings no new default. */ -}}
{{- if not (hasKey $v.rbac "clusterScoped") }}{{ $_ := set $v.rbac "clusterScoped" true }}{{ end -}}
{{- range list "customArgs" "extraVolumes" "extraVolumeMounts" "tolerations" -}}
{{- $_ := set $v . (get $v . | default list) -}}
{{- end -}}

{{- /* A template would take the text "false" for true. */ -}}
{{- range list (list $v "hostNetwork") (list $v.rbac "create" "clusterScoped" "pspEnabled") (list $v.rbac.serviceAccount "create" "automountServiceAccountToken") (list $v.service "create") (list $v.prometheusRule "enabled" "shippedRules") (list $v.serviceMonitor "enabled") (list $v.persistence "enabled") (list $v.networkPolicy "enabled") (list $v.vpa "enabled") -}}
{{- $block := first . -}}
{{- range rest . -}}
{{- if hasKey $block . }}{{ $_ := set $block . (get $block . | include "plimsoll.isOn" | empty | not) }}{{ end -}}
{{- end -}}
{{- end -}}

{{- /* The API server refuses a request above its limit, so a default gives way to a small limit. */ -}}
{{- $requests := dig "requests" dict ($v.resources | default dict) | default dict -}}
{{- range $name, $limit := dig "limits" dict ($v.resources | default dict) -}}
{{- $small := get (dict "cpu50m" "^[1-4]?[0-9]m$" "memory128Mi" "^([0-9]{2}|1[0-2][0-9])Mi?$") (print $name (get $requests $name)) -}}
{{- if and $small (regexMatch $small (toString $limit)) }}{{ $_ := set $requests $name $limit }}{{ end -}}
{{- end -}}

{{- /* Whoever sizes the memory themselves, or has a VerticalPodAutoscaler do it, gets no limit from us. */ -}}
{{- $limits := dig "limits" dict ($v.resources | default dict) | default dict -}}
{{- if and (eq (get $requests "memory" | toString) "128Mi") (not (hasKey $limits "memory")) (not $v.vpa.enabled) -}}
{{- $_ := set $v.resources "limits" (set $limits "memory" "1Gi") -}}
{{- end -}}

{{- include "plimsoll.checkUpstream" . -}}
{{- $_ := set $v "naming" ($v.naming | default (include "plimsoll.detectNaming" .)) -}}

{{- range list (list $v "clusterName" "magnumClusterName" "awsRegion") (list $v.autoDiscovery "clusterName" "namespace") -}}
{{- $block := first . -}}
{{- range rest . }}{{ $_ := set $block . (tpl (get $block . | default "") $) }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
