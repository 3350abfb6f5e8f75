# Whatever replaces the image named toolserver also replaces the one that sandboxes copy the node from.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/toolserver.node-image
