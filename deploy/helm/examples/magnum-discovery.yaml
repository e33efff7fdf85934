# Magnum: every group with one of these roles and a maximum. Two replicas share their history
# through NATS.
cloudProvider: magnum
cloudConfigSecret: plimsoll-cloud-config
autoDiscovery:
  clusterName: my-cluster
  roles: [worker, autoscaling]

replicaCount: 2
persistence:
  enabled: true
nats:
  url: nats://nats.nats.svc:4222
  replicas: 3
  # kubectl -n kube-system create secret generic plimsoll-nats \
  #   --from-literal=signing-key="$(openssl rand -hex 32)"
  secret: plimsoll-nats

prices:
  machines: { m1.large: 0.12, m1.xlarge: 0.22 }
