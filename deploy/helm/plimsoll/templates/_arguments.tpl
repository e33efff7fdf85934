{{/* The daemon's flags, as a YAML list. The user's come last, and so win. */}}
{{- define "plimsoll.arguments" -}}
{{- $v := .Values -}}
{{- $flags := list (print "cloud-provider=" $v.cloudProvider) (print "namespace=" (include "plimsoll.namespace" .)) -}}
{{- $flags = concat $flags (list "config=/etc/plimsoll/config/plimsoll.yaml" "data-dir=/var/lib/plimsoll") -}}

{{- /* Cluster Autoscaler's chart prefers the name under autoDiscovery. */ -}}
{{- $preferred := and (include "plimsoll.isUpstream" .) $v.autoDiscovery.clusterName -}}
{{- with coalesce $v.clusterName $preferred $v.magnumClusterName $v.autoDiscovery.clusterName -}}
{{- $flags = append $flags (print "cluster-name=" .) -}}
{{- end -}}

{{- if gt (len (compact (list $v.cloudConfig $v.cloudConfigSecret $v.cloudConfigPath))) 1 -}}
{{- fail "give only one of cloudConfig, cloudConfigSecret and cloudConfigPath" -}}
{{- else if or $v.cloudConfig $v.cloudConfigSecret $v.cloudConfigPath -}}
{{- $flags = append $flags (print "cloud-config=" ($v.cloudConfigPath | default "/etc/plimsoll/cloud/cloud-config")) -}}
{{- end -}}

{{- $flags = concat $flags (include "plimsoll.clusters" . | fromYaml).flags -}}

{{- range $v.autoscalingGroups -}}
{{- $flags = append $flags (printf "nodes=%v:%v:%v" .minSize .maxSize .name) -}}
{{- end -}}
{{- range $v.autoscalingGroupsnamePrefix -}}
{{- $flags = append $flags (printf "node-group-auto-discovery=mig:namePrefix=%v,min=%v,max=%v" (tpl (toString .name) $) .minSize .maxSize) -}}
{{- end -}}
{{- with include "plimsoll.discovery" . -}}
{{- $flags = append $flags (print "node-group-auto-discovery=" .) -}}
{{- end -}}

{{- if $v.nats.url -}}
{{- $flags = concat $flags (list (print "nats-url=" $v.nats.url) (printf "nats-replicas=%v" $v.nats.replicas)) -}}
{{- end -}}
{{- if $v.nats.secret -}}
{{- $_ := required "nats.secret needs nats.url" $v.nats.url -}}
{{- range $v.nats.secretKeys -}}
{{- $flags = append $flags (printf "nats-%s=/etc/plimsoll/nats/%s" . .) -}}
{{- end -}}
{{- end -}}
{{- if $v.api.tokenSecret -}}
{{- $flags = concat $flags (list "api-address=:8086" "api-token-file=/etc/plimsoll/api/token") -}}
{{- end -}}

{{- range $key, $value := $v.extraArgs -}}
{{- $name := splitList "_" $key | first -}}
{{- $flags = append $flags (kindIs "invalid" $value | ternary $name (printf "%s=%v" $name $value)) -}}
{{- end -}}

{{- $arguments := list -}}
{{- range $flags }}{{ $arguments = append $arguments (print "--" .) }}{{ end -}}
{{- concat $arguments $v.customArgs | toYaml -}}
{{- end -}}

{{- define "plimsoll.discovery" -}}
{{- $provider := .Values.cloudProvider -}}
{{- with .Values.autoDiscovery -}}
{{- if and (eq $provider "aws") .clusterName -}}
asg:tag={{ tpl (join "," .tags) $ }}
{{- else if and (eq $provider "magnum") .clusterName -}}
magnum:role={{ tpl (join "," .roles) $ }}
{{- else if eq $provider "clusterapi" -}}
{{- $terms := list -}}
{{- with .namespace }}{{ $terms = append $terms (print "namespace=" .) }}{{ end -}}
{{- with .clusterName }}{{ $terms = append $terms (print "clusterName=" .) }}{{ end -}}
{{- range .labels }}{{ range $key, $value := . }}{{ $terms = append $terms (printf "%s=%v" $key $value) }}{{ end }}{{ end -}}
{{- with $terms }}clusterapi:{{ join "," . }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
