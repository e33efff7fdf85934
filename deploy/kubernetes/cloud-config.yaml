# The daemon's OpenStack credentials. Fill them in, or make the Secret from a file that you have:
#   kubectl -n kube-system create secret generic plimsoll-cloud-config --from-file=cloud-config
apiVersion: v1
kind: Secret
metadata:
  name: plimsoll-cloud-config
  namespace: kube-system
stringData:
  cloud-config: |
    [Global]
    auth-url = https://keystone.example.com/v3
    application-credential-id = ID
    application-credential-secret = SECRET
