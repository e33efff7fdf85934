{{/* Each volume of the chart's own, with the path at which it is mounted. */}}
{{- define "plimsoll.volumes" -}}
{{- $v := .Values -}}
{{- $name := include "plimsoll.fullname" . -}}
- name: config
  mountPath: /etc/plimsoll/config
  configMap: {name: {{ $name | quote }}}
{{- if or $v.cloudConfig $v.cloudConfigSecret }}
- name: cloud
  mountPath: /etc/plimsoll/cloud
  secret: {secretName: {{ $v.cloudConfigSecret | default $name | quote }}}
{{- else if and (eq $v.cloudProvider "magnum") $v.cloudConfigPath }}
{{- range $volume, $path := dict "cloud" $v.cloudConfigPath "ca-bundle" $v.magnumCABundlePath }}
{{- with $path }}
- name: {{ $volume }}
  mountPath: {{ . | quote }}
  hostPath: {path: {{ . | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- with $v.clusterAPIKubeconfigSecret }}
{{- $clusters := include "plimsoll.clusters" $ | fromYaml }}
- name: cluster-api-kubeconfig
  mountPath: {{ $clusters.workload | default $clusters.management | dir | quote }}
  secret: {secretName: {{ . | quote }}}
{{- end }}
{{- range $volume, $secret := dict "nats" $v.nats.secret "api" $v.api.tokenSecret }}
{{- with $secret }}
- name: {{ $volume }}
  mountPath: /etc/plimsoll/{{ $volume }}
  secret: {secretName: {{ . | quote }}}
{{- end }}
{{- end }}
{{- range $volume, $source := $v.extraVolumeSecrets }}
- name: {{ $volume | quote }}
  mountPath: {{ required "each of extraVolumeSecrets needs a mountPath" $source.mountPath | quote }}
  secret: {{ merge (dict "secretName" ($source.name | default $name)) (pick $source "items") | toJson }}
{{- end }}
{{- end -}}

{{- define "plimsoll.variables" -}}
{{- $v := .Values -}}
{{- /* The node of another cluster could have the same name as one of ours. */ -}}
{{- if not (include "plimsoll.flag" (list . "kubeconfig" "")) }}
- name: NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- end }}
{{- if include "plimsoll.isUpstream" . }}
{{- /* Arguments may refer to these, as $(POD_NAMESPACE). */}}
{{- range $variable, $field := dict "POD_NAMESPACE" "metadata.namespace" "SERVICE_ACCOUNT" "spec.serviceAccountName" }}
- name: {{ $variable }}
  valueFrom: {fieldRef: {fieldPath: {{ $field }}}}
{{- end }}
{{- end }}
{{- if and (eq $v.cloudProvider "aws") $v.awsRegion }}
- name: AWS_REGION
  value: {{ $v.awsRegion | quote }}
{{- end }}
{{- range $variable, $value := dict "AWS_ACCESS_KEY_ID" $v.awsAccessKeyID "AWS_SECRET_ACCESS_KEY" $v.awsSecretAccessKey }}
{{- if $value }}
- name: {{ $variable }}
  {{- with $v.secretKeyRefNameOverride }}
  valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: {{ lower $variable | camelcase }}}}
  {{- else }}
  valueFrom: {secretKeyRef: {name: {{ include "plimsoll.fullname" $ | quote }}, key: {{ $variable }}}}
  {{- end }}
{{- end }}
{{- end }}
{{- range $variable, $value := $v.extraEnv }}
- name: {{ $variable | quote }}
  value: {{ $value | quote }}
{{- end }}
{{- range $kind, $variables := dict "secretKeyRef" $v.extraEnvSecrets "configMapKeyRef" $v.extraEnvConfigMaps }}
{{- range $variable, $source := $variables }}
- name: {{ $variable | quote }}
  valueFrom: {{ dict $kind (merge (dict) $source (dict "name" (include "plimsoll.fullname" $))) | toJson }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "plimsoll.pod" -}}
{{- $v := .Values -}}
{{- $volumes := list -}}
{{- $mounts := list (dict "name" "data" "mountPath" "/var/lib/plimsoll") -}}
{{- if not $v.persistence.enabled -}}
{{- $volumes = append $volumes (dict "name" "data" "emptyDir" dict) -}}
{{- else if not (include "plimsoll.clustered" .) -}}
{{- $volumes = append $volumes (dict "name" "data" "persistentVolumeClaim" (dict "claimName" (include "plimsoll.fullname" .))) -}}
{{- end -}}
{{- range include "plimsoll.volumes" . | fromYamlArray -}}
{{- $volumes = append $volumes (omit . "mountPath") -}}
{{- $mounts = append $mounts (dict "name" .name "mountPath" .mountPath "readOnly" true) -}}
{{- end -}}
{{- $mounts = concat $mounts $v.extraVolumeMounts -}}
{{- include "plimsoll.checkClusterAPI" (list . $mounts) -}}
{{- /* A standby must not keep its node from going. */ -}}
{{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "data" -}}
{{- with include "plimsoll.secrets" . }}{{ $_ := set $annotations "checksum/secret" (sha256sum .) }}{{ end -}}
metadata:
  labels: {{- merge (include "plimsoll.labels" . | fromYaml) $v.podLabels (include "plimsoll.workloadSelector" . | fromYaml) | toYaml | nindent 4 }}
  annotations: {{- mergeOverwrite $annotations $v.podAnnotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "plimsoll.serviceAccount" . | quote }}
  enableServiceLinks: false
  {{- range $key := list "priorityClassName" "dnsPolicy" "dnsConfig" "initContainers" "hostNetwork" "securityContext" "nodeSelector" "affinity" "topologySpreadConstraints" }}
  {{- with get $v $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- $tolerations := $v.tolerations }}
  {{- if not (dig "unschedulable_pods" "pod_pinner" "enabled" true ($v.policy | default dict) | include "plimsoll.isOff") }}
  {{- /* After a crash, the only room may be on a node that the pod pinner was holding. */}}
  {{- range list "plimsoll.dev/hold" "node.kubernetes.io/unschedulable" }}
  {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
  {{- end }}
  {{- end }}
  {{- with $tolerations }}
  tolerations: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $v.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  containers:
    - name: plimsoll
      image: {{ include "plimsoll.image" . | quote }}
      imagePullPolicy: {{ $v.image.pullPolicy }}
      args:
        - run
        {{- include "plimsoll.arguments" . | nindent 8 }}
      {{- with include "plimsoll.variables" . | fromYamlArray }}
      env: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if or $v.envFromSecret $v.envFromConfigMap }}
      envFrom:
        {{- range $kind, $name := dict "secretRef" $v.envFromSecret "configMapRef" $v.envFromConfigMap }}
        {{- with $name }}
        - {{ $kind }}: {name: {{ . | quote }}}
        {{- end }}
        {{- end }}
      {{- end }}
      ports:
        - name: http
          containerPort: {{ include "plimsoll.flag" (list . "address" ":8085") | splitList ":" | last }}
        {{- if $v.api.tokenSecret }}
        - name: api
          containerPort: {{ include "plimsoll.flag" (list . "api-address" "") | splitList ":" | last }}
        {{- end }}
      startupProbe:
        httpGet: {path: /health-check, port: http}
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /health-check, port: http}
        timeoutSeconds: 5
      {{- with $v.resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $v.containerSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      volumeMounts: {{- toYaml $mounts | nindent 8 }}
  volumes: {{- concat $volumes $v.extraVolumes | toYaml | nindent 4 }}
{{- end -}}

{{/* The data of the chart's own Secret. */}}
{{- define "plimsoll.secrets" -}}
{{- $v := .Values -}}
{{- $data := dict "cloud-config" $v.cloudConfig "AWS_ACCESS_KEY_ID" $v.awsAccessKeyID "AWS_SECRET_ACCESS_KEY" $v.awsSecretAccessKey -}}
{{- range $key, $value := empty $v.secretKeyRefNameOverride | ternary $data (pick $data "cloud-config") }}
{{- with $value }}
{{ $key }}: {{ b64enc . | quote }}
{{- end }}
{{- end }}
{{- end -}}
