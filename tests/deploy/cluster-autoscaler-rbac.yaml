# The rights that Cluster Autoscaler's own manifests give it.
apiVersion: v1
kind: ServiceAccount
metadata: { name: cluster-autoscaler, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: cluster-autoscaler }
rules:
  - apiGroups: ["", apps, batch, storage.k8s.io]
    resources:
      [namespaces, nodes, pods, services, replicationcontrollers, persistentvolumeclaims,
       persistentvolumes, daemonsets, replicasets, statefulsets, jobs, storageclasses, csinodes,
       csidrivers, csistoragecapacities]
    verbs: [get, list, watch]
  - { apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch] }
  - { apiGroups: [""], resources: [nodes, pods/status], verbs: [update] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
  - { apiGroups: ["", coordination.k8s.io], resources: [pods/eviction, leases], verbs: [create] }
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: cluster-autoscaler, namespace: kube-system }
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [create, list, watch] }
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status, cluster-autoscaler-priority-expander]
    verbs: [get, update, delete, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: cluster-autoscaler }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-autoscaler }
subjects: [{ kind: ServiceAccount, name: cluster-autoscaler, namespace: kube-system }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: cluster-autoscaler, namespace: kube-system }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: cluster-autoscaler }
subjects: [{ kind: ServiceAccount, name: cluster-autoscaler, namespace: kube-system }]
