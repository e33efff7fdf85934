# A place to start. Check it with: plimsoll config check config/plimsoll.yaml
#
# Each top-level key is also a flag (--scale-down-unneeded-time) and a variable
# (PLIMSOLL_SCALE_DOWN_UNNEEDED_TIME). docs/configuration.md lists them all.

# Which cloud, and which of its groups may be scaled.
cloud_provider: magnum
cloud_config: /etc/plimsoll/cloud-config
cluster_name: production
nodes:
  - 1:10:default-worker # min:max:name
  - 0:5:batch

# Journal what would be done, and do none of it. Remove this line to let it act.
dry_run: true

# Where the journal is kept. Without it, history ends with the process.
data_dir: /var/lib/plimsoll

# Limits on the whole cluster, machines on their way included.
max_nodes_total: 20
cores_total: { min: 0, max: 160 }

# A node goes when its pods have fitted elsewhere for this long.
scale_down_unneeded_time: 10m

# OpenStack publishes no prices. With these, the cheapest machines are bought.
prices:
  machines: # hourly, by flavor or group
    m1.large: 0.12
    m1.xlarge: 0.22

# With no policy, pods are disrupted no more than by Cluster Autoscaler.
# The other files in this directory show what a policy can add.
