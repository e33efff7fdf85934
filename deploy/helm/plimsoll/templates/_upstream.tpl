{{/* What values that were written for Cluster Autoscaler's chart come to here. */}}

{{/* Its keys for other clouds, each with the defaults that it has had. */}}
{{- define "plimsoll.otherClouds" -}}
azureClientID: []
azureClientSecret: []
azureClusterName: []
azureEnableForceDelete: ["false"]
azureEnableVMSSEtag: ["false"]
azureNodeResourceGroup: []
azureResourceGroup: []
azureSubscriptionID: []
azureTenantID: []
azureUseManagedIdentityExtension: ["false"]
azureUseWorkloadIdentityExtension: ["false"]
azureUserAssignedIdentityID: []
azureVMType: [vmss, AKS]
civoApiKey: []
civoApiUrl: ["https://api.civo.com"]
civoClusterID: []
civoRegion: []
kwokConfigMapName: [kwok-provider-config]
{{- end -}}

{{- define "plimsoll.checkUpstream" -}}
{{- $v := .Values -}}
{{- $advice := "For any other cloud, run Cluster Autoscaler's provider for it as a gRPC server, and use externalgrpc: see docs/providers/externalgrpc.md" -}}
{{- $providers := list "aws" "magnum" "clusterapi" "openshift" "gke" "gce" "externalgrpc" -}}
{{- if not (has $v.cloudProvider $providers) -}}
{{- fail (printf "cloudProvider %v is not one of %s. %s" $v.cloudProvider (join ", " $providers) $advice) -}}
{{- end -}}
{{- range $key, $defaults := include "plimsoll.otherClouds" . | fromYaml -}}
{{- if and (get $v $key) (not (has (get $v $key | toString) $defaults)) -}}
{{- fail (printf "%s is for a provider that Plimsoll does not have: remove it. %s" $key $advice) -}}
{{- end -}}
{{- end -}}
{{- if and $v.autoscalingGroupsnamePrefix (not (or $v.cloudConfig $v.cloudConfigSecret $v.cloudConfigPath (contains "cloud-config" (toJson (list $v.extraArgs $v.customArgs))))) -}}
{{- fail "autoscalingGroupsnamePrefix needs cloudConfig, with project-id and location under [global]: see docs/providers/gke.md" -}}
{{- end -}}
{{- if $v.rbac.pspEnabled -}}
{{- fail "rbac.pspEnabled cannot be true: Kubernetes 1.25 removed PodSecurityPolicy, and the pod meets the restricted standard" -}}
{{- end -}}
{{- with $v.kubeTargetVersionOverride -}}
{{- if semverCompare "<1.21-0" (toString .) }}{{ fail "kubeTargetVersionOverride is below 1.21, the oldest Kubernetes that has the chart's kinds" }}{{ end -}}
{{- end -}}
{{- if include "plimsoll.isOff" $v.enabled -}}
{{- fail "enabled is false, but only a parent chart's `condition` can leave this chart out" -}}
{{- end -}}
{{- if and (include "plimsoll.isOff" $v.autoDiscovery.enabled) (or $v.autoDiscovery.clusterName $v.autoDiscovery.namespace $v.autoDiscovery.labels) -}}
{{- fail "autoDiscovery.enabled does not turn discovery off: remove it, or else clusterName, namespace and labels" -}}
{{- end -}}
{{- if and $v.secretKeyRefNameOverride (not (or $v.awsAccessKeyID $v.awsSecretAccessKey)) -}}
{{- fail "secretKeyRefNameOverride has no effect until awsAccessKeyID and awsSecretAccessKey have some value" -}}
{{- end -}}
{{- end -}}

{{/* Not empty for Cluster Autoscaler's repository, and for one of its versions, alone or in a mirror. */}}
{{- define "plimsoll.isUpstreamImage" -}}
{{- $repository := .Values.image.repository | default .Chart.Name -}}
{{- regexFind "(k8s\\.io|gcr\\.io)/(.*/)?cluster-autoscaler$" $repository -}}
{{- if or (eq $repository .Chart.Name) (hasSuffix "cluster-autoscaler" $repository) -}}
{{- regexFind "^v1\\.[0-9]{2}\\." (toString .Values.image.tag) -}}
{{- end -}}
{{- end -}}

{{- define "plimsoll.upstreamName" -}}
{{- .Values.nameOverride | default (print .Values.cloudProvider "-cluster-autoscaler") | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "plimsoll.upstreamFullname" -}}
{{- $name := include "plimsoll.upstreamName" . -}}
{{- $derived := eq $name .Release.Name | ternary $name (print .Release.Name "-" $name) -}}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{/*
Many a values file suits both charts, and a rename breaks a role's trust. So Cluster Autoscaler's
names are taken only on proof: the release has them already, or the values have its dead keys.
*/}}
{{- define "plimsoll.detectNaming" -}}
{{- $v := .Values -}}
{{- $name := include "plimsoll.upstreamFullname" . -}}
{{- $chart := lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "metadata" "labels" "helm.sh/chart" "" -}}
{{- $kept := lookup "v1" "ConfigMap" .Release.Namespace $name | dig "metadata" "annotations" "plimsoll.dev/naming" "" -}}
{{- $proof := or (hasKey $v.rbac "pspEnabled") (hasKey $v.autoDiscovery "enabled") (include "plimsoll.isUpstreamImage" .) -}}
{{- range include "plimsoll.otherClouds" . | fromYaml | keys | concat (list "sslCertPath" "sslCertHostPath") -}}
{{- $proof = or $proof (hasKey $v .) -}}
{{- end -}}
{{- if or (hasPrefix "cluster-autoscaler-" $chart) $kept -}}
cluster-autoscaler
{{- else if and $proof (not (lookup "v1" "ConfigMap" .Release.Namespace (include "plimsoll.ownFullname" .))) -}}
cluster-autoscaler
{{- else -}}
plimsoll
{{- end -}}
{{- end -}}

{{- define "plimsoll.isUpstream" -}}
{{- if eq .Values.naming "cluster-autoscaler" }}true{{ end -}}
{{- end -}}

{{/* Where an object for the Prometheus Operator goes. Takes the root and the object's values. */}}
{{- define "plimsoll.monitoringNamespace" -}}
{{- $root := first . -}}
{{- if and (include "plimsoll.isUpstream" $root) (not (hasKey (last .) "namespace")) -}}
monitoring
{{- else -}}
{{- (last .).namespace | default $root.Release.Namespace -}}
{{- end -}}
{{- end -}}
