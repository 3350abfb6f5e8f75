runtime: kubernetes

node:
  # A machine's first session pulls the image, and each start attaches a volume.
  creation_wait_seconds: 180

# A pod's own files go with it, so the audit log joins the pod's log.
audit:
  file: "-"
