{{/*
What clusterAPIMode comes to, as a YAML map. `workload` and `management` are the kubeconfigs of the
two clusters, each empty if it is the pod's own. `flags` are the flags that say so.
*/}}
{{- define "plimsoll.clusters" -}}
{{- $v := .Values -}}
{{- $mode := $v.clusterAPIMode -}}
{{- $workload := "" -}}
{{- $management := "" -}}
{{- $flags := list -}}
{{- if not (hasPrefix "incluster-" $mode) -}}
{{- $workload = $v.clusterAPIWorkloadKubeconfigPath -}}
{{- $flags = append $flags (print "kubeconfig=" $workload) -}}
{{- end -}}
{{- if eq $mode "single-kubeconfig" -}}
{{- $management = $workload -}}
{{- else if eq $mode "kubeconfig-incluster" -}}
{{- $flags = append $flags "clusterapi-cloud-config-authoritative" -}}
{{- else if hasSuffix "-kubeconfig" $mode -}}
{{- $management = $v.clusterAPICloudConfigPath -}}
{{- $flags = append $flags (print "cloud-config=" $management) -}}
{{- end -}}
{{- dict "workload" $workload "management" $management "flags" $flags | toYaml -}}
{{- end -}}

{{/* The namespace of the Lease and the ConfigMaps, in the cluster that is scaled. */}}
{{- define "plimsoll.namespace" -}}
{{- if eq .Values.clusterAPIMode "kubeconfig-incluster" -}}
{{- .Values.clusterAPIConfigMapsNamespace | default "kube-system" -}}
{{- else -}}
{{- .Release.Namespace -}}
{{- end -}}
{{- end -}}

{{/* The namespaces in which the daemon watches machines, as a YAML list. "" is all of them. */}}
{{- define "plimsoll.machineNamespaces" -}}
{{- $namespaces := list -}}
{{- range include "plimsoll.flagValues" (list . "node-group-auto-discovery") | fromYamlArray -}}
{{- $term := nospace . | trimPrefix "clusterapi:" | print "," | regexFind ",namespace=[^,]+" -}}
{{- $namespaces = append $namespaces (trimPrefix ",namespace=" $term) -}}
{{- end -}}
{{- if eq .Values.cloudProvider "openshift" }}{{ $namespaces = list "openshift-machine-api" }}{{ end -}}
{{- or (empty $namespaces) (has "" $namespaces) | ternary (list "") (uniq $namespaces) | toYaml -}}
{{- end -}}

{{/* Not empty on OpenShift, whose namespace openshift-config exists nowhere else. */}}
{{- define "plimsoll.isOpenShift" -}}
{{- $signs := list .Release.Namespace (include "plimsoll.machineNamespaces" .) (toJson .Values.extraEnv) -}}
{{- if or (contains "openshift" (join " " $signs)) (eq .Values.rbac.cloudsSecret "openstack-cloud-credentials") (.Capabilities.APIVersions.Has "machine.openshift.io/v1beta1") }}true{{ end -}}
{{- end -}}

{{/* Fails on a Cluster API value that would have no effect. Takes the root and the pod's mounts. */}}
{{- define "plimsoll.checkClusterAPI" -}}
{{- $root := first . -}}
{{- $mounts := last . -}}
{{- $v := $root.Values -}}
{{- $mode := $v.clusterAPIMode -}}
{{- $clusters := include "plimsoll.clusters" $root | fromYaml -}}

{{- if and $clusters.flags (ne $v.cloudProvider "clusterapi") -}}
{{- fail (printf "clusterAPIMode %s needs cloudProvider clusterapi" $mode) -}}
{{- else if not (has $v.cloudProvider (list "clusterapi" "openshift")) -}}
{{- if $v.rbac.cloudsSecret }}{{ fail "rbac.cloudsSecret needs cloudProvider clusterapi or openshift" }}{{ end -}}
{{- else if or $v.autoscalingGroups $v.autoscalingGroupsnamePrefix -}}
{{- fail (printf "%s takes no autoscalingGroups: annotate the groups with their bounds" $v.cloudProvider) -}}
{{- else if and (eq $v.cloudProvider "openshift") (or $v.autoDiscovery.labels (not (has $v.autoDiscovery.namespace (list "" "openshift-machine-api")))) -}}
{{- fail "openshift scales every annotated MachineSet in openshift-machine-api: for autoDiscovery, use cloudProvider clusterapi" -}}
{{- else if and $v.rbac.cloudsSecret (or $clusters.management (include "plimsoll.flag" (list $root "cloud-config" ""))) -}}
{{- fail "rbac.cloudsSecret cannot grant a right in another cluster: grant it to the user of the management kubeconfig" -}}
{{- end -}}

{{- /* A path that is left at its default says nothing. */ -}}
{{- range $key, $unused := dict
  "clusterAPIKubeconfigSecret" (and $v.clusterAPIKubeconfigSecret (not $clusters.flags))
  "clusterAPIConfigMapsNamespace" (and $v.clusterAPIConfigMapsNamespace (ne $mode "kubeconfig-incluster"))
  "clusterAPIWorkloadKubeconfigPath" (not (has $v.clusterAPIWorkloadKubeconfigPath (list "/etc/kubernetes/value" $clusters.workload)))
  "clusterAPICloudConfigPath" (not (has $v.clusterAPICloudConfigPath (list "/etc/kubernetes/mgmt-kubeconfig" $clusters.management)))
-}}
{{- if $unused }}{{ fail (printf "%s has no effect with clusterAPIMode %s" $key $mode) }}{{ end -}}
{{- end -}}

{{- if $clusters.flags -}}
{{- range $flag := list "kubeconfig" "cloud-config" "clusterapi-cloud-config-authoritative" -}}
{{- $own := regexMatch (printf " %s[= ]" $flag) (printf " %s " (join " " $clusters.flags)) | ternary 1 0 -}}
{{- if gt (include "plimsoll.flagValues" (list $root $flag) | fromYamlArray | len) $own -}}
{{- fail (printf "clusterAPIMode %s decides --%s: give it no other way, such as by extraArgs or cloudConfig" $mode $flag) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- with $v.clusterAPIConfigMapsNamespace -}}
{{- if ne . (include "plimsoll.flag" (list $root "namespace" "")) -}}
{{- fail "give only one of clusterAPIConfigMapsNamespace and --namespace" -}}
{{- end -}}
{{- end -}}
{{- if and $clusters.workload $v.expanderPriorities -}}
{{- fail (printf "with clusterAPIMode %s, expanderPriorities would land in the wrong cluster: create the ConfigMap cluster-autoscaler-priority-expander in the workload cluster" $mode) -}}
{{- end -}}

{{- range $path := compact (list $clusters.workload $clusters.management) -}}
{{- $holders := list -}}
{{- range $mounts -}}
{{- if hasPrefix (print (clean .mountPath) "/") (print (clean $path) "/") -}}
{{- $holders = append $holders (clean .mountPath) -}}
{{- end -}}
{{- end -}}
{{- if not $holders -}}
{{- fail (printf "clusterAPIMode %s reads %s, which no volume holds: mount it with clusterAPIKubeconfigSecret, extraVolumeSecrets or extraVolumeMounts" $mode $path) -}}
{{- else if ne (len $holders) (len (uniq $holders)) -}}
{{- fail (printf "two volumes are mounted at one place above %s: give each kubeconfig's Secret a directory of its own" $path) -}}
{{- end -}}
{{- end -}}
{{- end -}}
