apiVersion: v2
name: plimsoll
description: A Kubernetes node autoscaler whose every decision can be explained and replayed
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [autoscaler, openstack, aws, gke]
