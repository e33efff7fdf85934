{{/* A role and its binding. Takes the root, a suffix for the name, a namespace or "", and rules. */}}
{{- define "plimsoll.grant" -}}
{{- $root := first . -}}
{{- $name := print (include "plimsoll.fullname" $root) (index . 1) -}}
{{- $namespace := index . 2 -}}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" -}}
{{- $metadata := dict "name" $name "labels" (include "plimsoll.labels" $root | fromYaml) -}}
{{- with $root.Values.rbac.annotations }}{{ $_ := set $metadata "annotations" (include "plimsoll.filled" (list $root .) | fromYaml) }}{{ end -}}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- last . | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "plimsoll.serviceAccount" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end -}}

{{- define "plimsoll.rules.cluster" -}}
{{- $policy := .Values.policy | default dict -}}
- apiGroups: [""]
  resources: [namespaces, persistentvolumeclaims, persistentvolumes, replicationcontrollers]
  verbs: [list, watch]
- apiGroups: [apps]
  resources: [daemonsets, replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, update]
- apiGroups: [""]
  resources: [events, pods/eviction]
  verbs: [create]
{{- include "plimsoll.rules.capacity" . }}
{{- if not (include "plimsoll.flag" (list . "enable-dynamic-resource-allocation" "true") | include "plimsoll.isOff") }}
# For Dynamic Resource Allocation.
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
{{- end }}
{{- if not (dig "unschedulable_pods" "pod_pinner" "enabled" true $policy | include "plimsoll.isOff") }}
# For the pod pinner.
- apiGroups: [""]
  resources: [pods/binding]
  verbs: [create]
{{- end }}
{{- if and (dig "forecast" "enabled" false $policy | include "plimsoll.isOn") (not (dig "forecast" "cron_jobs" true $policy | include "plimsoll.isOff")) }}
# For the forecast.
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [list, watch]
{{- end }}
{{- if dig "node_downscaler" "steering" "pod_deletion_cost" false $policy | include "plimsoll.isOn" }}
# For pod_deletion_cost.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end }}
{{- if dig "node_lifecycle" "drain_deadline" "bypass_pod_disruption_budgets_after" "" $policy | toString | regexMatch "[0-9]" }}
# For bypass_pod_disruption_budgets_after.
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
{{- end }}
{{- if dig "node_downscaler" "evictor" "surge_single_replicas" false $policy | include "plimsoll.isOn" }}
# For surge_single_replicas.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, patch]
{{- end }}
{{- end -}}

{{/* For CapacityBuffers, CapacityQuotas and ProvisioningRequests, each only if its flag is on. */}}
{{- define "plimsoll.rules.capacity" -}}
{{- $needs := dict
  "capacity-buffer-controller-enabled" (list "capacitybuffers" "podtemplates" "resourcequotas")
  "capacity-buffer-pod-injection-enabled" (list "capacitybuffers" "podtemplates")
  "capacity-quotas-enabled" (list "capacityquotas")
  "enable-provisioning-requests" (list "provisioningrequests" "podtemplates") -}}
{{- $resources := list -}}
{{- range $flag, $own := $needs -}}
{{- if include "plimsoll.flag" (list $ $flag "false") | include "plimsoll.isOn" }}{{ $resources = concat $resources $own }}{{ end -}}
{{- end -}}
{{- range uniq $resources }}
{{- if has . (list "podtemplates" "resourcequotas") }}
- apiGroups: [""]
  resources: [{{ . }}]
  verbs: [list, watch]
{{- else }}
- apiGroups: [autoscaling.x-k8s.io]
  resources: [{{ . }}]
  verbs: [get, list, watch]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [{{ . }}/status]
  verbs: [update]
{{- end }}
{{- end }}
{{- end -}}

{{- define "plimsoll.rules.status" -}}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "plimsoll.flag" (list . "status-config-map-name" "cluster-autoscaler-status") | quote }}]
  verbs: [get, update, delete]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-priority-expander]
  verbs: [list, watch]
{{- end -}}

{{- define "plimsoll.rules.lock" -}}
{{- $resource := include "plimsoll.flag" (list . "leader-elect-resource-lock" "leases") -}}
{{- $group := eq $resource "leases" | ternary "coordination.k8s.io" "" -}}
- apiGroups: [{{ $group | quote }}]
  resources: [{{ $resource | quote }}]
  verbs: [create]
- apiGroups: [{{ $group | quote }}]
  resources: [{{ $resource | quote }}]
  resourceNames: [{{ include "plimsoll.flag" (list . "leader-elect-resource-name" "cluster-autoscaler") | quote }}]
  verbs: [get, update]
{{- end -}}

{{- define "plimsoll.rules.machines" -}}
- apiGroups: [cluster.x-k8s.io, machine.openshift.io]
  resources: [machinedeployments, machinepools, machinesets, machines]
  verbs: [get, list, watch]
- apiGroups: [cluster.x-k8s.io, machine.openshift.io]
  resources: [machines]
  verbs: [patch]
- apiGroups: [cluster.x-k8s.io, machine.openshift.io]
  resources: [machinedeployments/scale, machinepools/scale, machinesets/scale]
  verbs: [get, patch]
# The machine templates of any provider, such as OpenStackMachineTemplates. Their kinds differ, and
# RBAC has no pattern but "*".
- apiGroups: [infrastructure.cluster.x-k8s.io]
  resources: ["*"]
  verbs: [get]
{{- if dig "cluster_autoscaling" "enabled" false (.Values.policy | default dict) | include "plimsoll.isOn" }}
# For creating groups.
- apiGroups: [machine.openshift.io]
  resources: [machinesets]
  verbs: [get, create, delete]
{{- end }}
{{- with .Values.rbac.cloudsSecret }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ . | quote }}]
  verbs: [get]
{{- end }}
{{- end -}}

{{/* Where OpenShift keeps the cloud's certificate authority. */}}
{{- define "plimsoll.rules.authority" -}}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cloud-provider-config]
  verbs: [get]
{{- end -}}
