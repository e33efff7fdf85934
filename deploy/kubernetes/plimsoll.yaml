# For Magnum. Set the image, --cluster-name and --nodes, and fill in cloud-config.yaml.
# Generated from the Helm chart by deploy/kubernetes/render.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "plimsoll"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: plimsoll
      app.kubernetes.io/name: plimsoll
  maxUnavailable: 1
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "plimsoll"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
automountServiceAccountToken: true
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "plimsoll"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
data:
  plimsoll.yaml: |
    policy: {}
    prices: {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  name: plimsoll
rules:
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
  # For Dynamic Resource Allocation.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  # For the pod pinner.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  name: plimsoll
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "plimsoll"}
subjects:
  - kind: ServiceAccount
    name: "plimsoll"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  name: plimsoll-status
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["cluster-autoscaler-status"]
    verbs: [get, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  name: plimsoll-lock
  namespace: kube-system
rules:
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    verbs: [create]
  - apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["cluster-autoscaler"]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  name: plimsoll-status
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "plimsoll-status"}
subjects:
  - kind: ServiceAccount
    name: "plimsoll"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  name: plimsoll-lock
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "plimsoll-lock"}
subjects:
  - kind: ServiceAccount
    name: "plimsoll"
    namespace: "kube-system"
---
apiVersion: v1
kind: Service
metadata:
  name: "plimsoll"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
  ports:
    - {name: "http", port: 8085, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "plimsoll"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/instance: plimsoll
    app.kubernetes.io/name: plimsoll
spec:
  replicas: 1
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app.kubernetes.io/instance: plimsoll
      app.kubernetes.io/name: plimsoll
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: plimsoll
        app.kubernetes.io/name: plimsoll
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: data
    spec:
      serviceAccountName: "plimsoll"
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      dnsPolicy: ClusterFirst
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - effect: NoSchedule
          key: plimsoll.dev/hold
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/unschedulable
          operator: Exists
      containers:
        - name: plimsoll
          image: "plimsoll:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --cloud-provider=magnum
            - --namespace=kube-system
            - --config=/etc/plimsoll/config/plimsoll.yaml
            - --data-dir=/var/lib/plimsoll
            - --cluster-name=my-cluster
            - --cloud-config=/etc/plimsoll/cloud/cloud-config
            - --nodes=1:10:default-worker
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: http
              containerPort: 8085
          startupProbe:
            httpGet: {path: /health-check, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - mountPath: /var/lib/plimsoll
              name: data
            - mountPath: /etc/plimsoll/config
              name: config
              readOnly: true
            - mountPath: /etc/plimsoll/cloud
              name: cloud
              readOnly: true
      volumes:
        - emptyDir: {}
          name: data
        - configMap:
            name: plimsoll
          name: config
        - name: cloud
          secret:
            secretName: plimsoll-cloud-config
