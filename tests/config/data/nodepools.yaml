apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: general
spec:
  template:
    metadata:
      labels:
        team: shop
        node-role.kubernetes.io/worker: ""
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      expireAfter: 168h
      terminationGracePeriod: 48h
      startupTaints:
        - {key: node.cilium.io/agent-not-ready, value: "true", effect: NoExecute}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: kubernetes.io/os, operator: In, values: [linux]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ["3"]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: Lt, values: ["33"]}
        - {key: karpenter.k8s.aws/instance-hypervisor, operator: In, values: [nitro]}
  limits:
    cpu: 1k
    memory: 4Ti
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 90s
    budgets:
      - nodes: 10%
      - nodes: "0"
        reasons: [Underutilized, Drifted]
        schedule: 0 9 * * MON-fri
        duration: 8h
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata:
  name: default
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: ledger
spec:
  weight: 10
  template:
    spec:
      expireAfter: Never
      taints:
        - {key: dedicated, value: ledger, effect: NoSchedule}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [eu-west-1a, eu-west-1b]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [r6i, r7g], minValues: 2}
        - {key: example.com/tier, operator: In, values: [gold]}
  limits:
    cpu: 64000m
    memory: 512Gi
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 5m
