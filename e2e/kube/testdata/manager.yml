runtime: kubernetes
node: {creation_wait_seconds: 120}
sandbox: {image: "toolserver-test-sandbox:1", cpus: 1, pool_size: 1}
