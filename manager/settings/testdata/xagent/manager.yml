# Shaped like the manager.yml of XAgent's ToolServer, with each key that it has.
version: 0.2
logger: server
logger_level: INFO
builtin_monitor: True

database:
  sqlite_db: data/nodes.db

node:
  creation_wait_seconds: 30
  idling_close_minutes: 30
  health_check: true
  health_check_interval: 1
  port: 31942
  device_requests:
  creation_kwargs:
    image: "xagentteam/toolserver-node:latest"
    network: "tool-server-network"
    privileged: true
    detach: true
    volumes:
      - "toolserverconfig:/app/assets/config"
    healthcheck:
      test: ["CMD", "true"]
      interval: 1000000000
      retries: 3

redirect_to_node_path:
  post: [/, /execute_tool, /upload_file]
  get: [/]
