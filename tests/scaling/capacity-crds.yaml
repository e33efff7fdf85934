# Stand-ins for the CRDs of kubernetes/autoscaler, written from its Go types. A status is as strict
# as theirs. A spec is not checked at all, so that a test can store a malformed one.
- plural: capacitybuffers
  kind: CapacityBuffer
  scope: Namespaced
  version: v1beta1
  status:
    replicas: {type: integer, format: int32}
    podTemplateGeneration: {type: integer, format: int64}
    provisioningStrategy: {type: string}
    podTemplateRef:
      type: object
      required: [name]
      properties: {name: {type: string, minLength: 1}}
    conditions: &conditions
      type: array
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [type]
      items:
        type: object
        required: [type, status, reason, message, lastTransitionTime]
        properties:
          type: {type: string, maxLength: 316}
          status: {type: string, enum: ["True", "False", Unknown]}
          reason: {type: string, pattern: "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"}
          message: {type: string, maxLength: 32768}
          observedGeneration: {type: integer, format: int64, minimum: 0}
          lastTransitionTime: {type: string, format: date-time}
- plural: capacityquotas
  kind: CapacityQuota
  scope: Cluster
  # As Cluster Autoscaler 1.36 has it, which is not the newest version.
  version: v1alpha1
  status:
    conditions: *conditions
    used:
      type: object
      required: [resources]
      properties:
        resources: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
- plural: provisioningrequests
  kind: ProvisioningRequest
  scope: Namespaced
  version: v1
  status:
    conditions: *conditions
    provisioningClassDetails: {type: object, additionalProperties: {type: string}}
