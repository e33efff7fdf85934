{{- include "plimsoll.prepare" . }}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "plimsoll.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "plimsoll.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: http
        {{- if .Values.api.tokenSecret }}
        - port: api
        {{- end }}
      {{- with .Values.networkPolicy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- /* The addresses of the API server and the cloud are not known here. */}}
  egress: [{}]
{{- end }}
