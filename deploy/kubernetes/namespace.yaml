apiVersion: v1
kind: Namespace
metadata:
  name: toolserver
  labels:
    pod-security.kubernetes.io/enforce: restricted
