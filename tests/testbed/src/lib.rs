//! Real servers on loopback, and stand-ins for the kubelet and the cloud.
