runtime: kubernetes

node:
  # A machine's first session pulls the image, and each start attaches a volume.
  creation_wait_seconds: 180
