version: "2"

run:
  allow-serial-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocognit
    - makezero
    - nolintlint
    - unconvert
    - wastedassign
  settings:
    gocognit:
      min-complexity: 35
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # ST1005 would forbid whole sentences in errors, which a model reads best.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022, -QF1001, -QF1008]
    depguard:
      rules:
        # The services know each other only through protocol/ and client/.
        manager:
          files: ["**/*.go", "!${base-path}/manager/**", "!${base-path}/cmd/toolserver/**", "!${base-path}/e2e/**", "!$test"]
          deny:
            - {pkg: github.com/toolserver/toolserver/manager, desc: reach the manager through client/}
        node:
          files: ["**/*.go", "!${base-path}/node/**", "!${base-path}/cmd/toolserver-node/**", "!$test"]
          deny:
            - {pkg: github.com/toolserver/toolserver/node, desc: reach the node through protocol/}
        gateway:
          files: ["**/*.go", "!${base-path}/gateway/**", "!${base-path}/cmd/toolserver/**", "!$test"]
          deny:
            - {pkg: github.com/toolserver/toolserver/gateway, desc: reach the gateway through client/}
        agents:
          files: ["**/*.go", "!${base-path}/agents/**", "!${base-path}/cmd/toolserver/**", "!$test"]
          deny:
            - {pkg: github.com/toolserver/toolserver/agents, desc: reach the agents through their API}
        small-node:
          files: ["${base-path}/node/**", "${base-path}/cmd/toolserver-node/**", "${base-path}/protocol/**", "!$test"]
          deny:
            - {pkg: github.com/docker/docker, desc: &small the node runs in every sandbox and must stay small}
            - {pkg: go.mongodb.org, desc: *small}
            - {pkg: go.etcd.io, desc: *small}
            - {pkg: k8s.io, desc: *small}
            - {pkg: github.com/openai, desc: *small}
            - {pkg: github.com/aws, desc: *small}
            - {pkg: google.golang.org, desc: *small}
            - {pkg: go.opentelemetry.io, desc: *small}
            - {pkg: github.com/prometheus, desc: *small}
            - {pkg: github.com/gin-gonic, desc: *small}
            - {pkg: github.com/toolserver/toolserver/internal/engine, desc: *small}
            - {pkg: github.com/toolserver/toolserver/internal/store, desc: *small}
            - {pkg: github.com/toolserver/toolserver/internal/tracing, desc: *small}
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]
    rules:
      - path: _test\.go
        linters: [errcheck, gocognit]
