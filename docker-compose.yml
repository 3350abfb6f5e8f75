# The whole stack: `docker compose up --build`, then open http://localhost:8080.
# Settings go in .env; .env.example lists them. Each service gets only those that it needs.
name: toolserver

x-service: &service
  image: ${TOOLSERVER_IMAGE:-toolserver:latest}
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  volumes: ["mongodb-socket:/run/mongodb:ro"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    mongodb: {condition: service_healthy}

x-environment: &environment
  TOOLSERVER_HOST: 0.0.0.0
  # True while the ports are published on loopback. Set TOOLSERVER_API_KEYS before you change that.
  TOOLSERVER_PRIVATE_NETWORK: "true"
  DB_URI: mongodb://%2Frun%2Fmongodb%2Fmongodb-27017.sock
  # A name with no value is passed on from .env or the shell, if it is set there.
  TOOLSERVER_API_KEYS:
  ALLOWED_HOSTS:
  CORS_ORIGINS:
  LOG_LEVEL:
  LANGSMITH_API_KEY:
  LANGSMITH_ENDPOINT:
  LANGSMITH_PROJECT:
  LANGSMITH_TRACING:
  OTEL_EXPORTER_OTLP_ENDPOINT:
  OTEL_EXPORTER_OTLP_HEADERS:

x-health: &health
  interval: 5s
  timeout: 5s
  start_period: 1m

services:
  # With no network, only a service that has the socket can reach it, so it needs no password.
  mongodb:
    image: ${MONGO_IMAGE:-mongo:8}
    command: [mongod, --quiet, --filePermissions, "0666"]
    restart: unless-stopped
    network_mode: none
    volumes: ["mongodb:/data/db", "mongodb-socket:/tmp"]
    healthcheck:
      <<: *health
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/27017"]

  manager:
    <<: *service
    build:
      context: .
      dockerfile: dockerfiles/server/Dockerfile
      args: [GO_IMAGE, RUNTIME_IMAGE]
    command: [manager]
    user: "0:0" # the socket's owner
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8000:8000"]
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - manager:/data
      - mongodb-socket:/run/mongodb:ro
    environment:
      <<: *environment
      CONSOLE_URL: ${CONSOLE_URL:-http://:8001/}
      PREVIEW_URL:
      EGRESS_ENABLED:
      EGRESS_ALLOW:
      EGRESS_DENY:
      EGRESS_ALLOW_PRIVATE:
      EGRESS_UPSTREAM_PROXY:
      EGRESS_UPSTREAM_RESOLVES:
      EGRESS_NO_PROXY:
      EGRESS_CA_FILES:
      EGRESS_MAX_CONNECTIONS:
      SEARCH_ENGINE:
      SEARCH_ENDPOINT:
      SEARCH_API_KEY:
      EMBEDDING_ENDPOINT:
      EMBEDDING_API_KEY:
      EMBEDDING_MODEL:
      RAPIDAPI_ENDPOINT:
      RAPIDAPI_INFOS_JSON:
      RAPIDAPI_RAW_JSON:
      TOOLBENCH_KEY:
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8080/alive"]
      start_period: 30m # the first start builds the sandbox image

  gateway:
    <<: *service
    command: [gateway]
    ports: ["127.0.0.1:8003:8003"]
    environment:
      <<: *environment
      OPENAI_API_KEY:
      OPENAI_MODEL:
      OPENAI_BASE_URL:
      OPENAI_ORG_ID:
      OPENAI_PROJECT_ID:
      GOOGLE_API_KEY:
      GEMINI_API_KEY:
      GEMINI_MODEL:
      GOOGLE_GEMINI_BASE_URL:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_BEARER_TOKEN_BEDROCK:
      AWS_REGION:
      AWS_DEFAULT_REGION:
      AWS_ENDPOINT_URL_BEDROCK_RUNTIME:
      BEDROCK_MODEL_ID:
      GATEWAY_API_KEY:
      DEFAULT_MODEL:
      FALLBACK_MODELS:
      DAILY_BUDGET_USD:
      CACHE_ENABLED:
      CACHE_TTL_SECONDS:
      CACHE_MAX_ENTRIES:
      REQUEST_TIMEOUT_SECONDS:
      MAX_STREAM_SECONDS:
      MAX_RETRIES:
      MAX_CONCURRENT_REQUESTS_PER_PROVIDER:
      MAX_WAITING_REQUESTS_PER_PROVIDER:
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8003/health"]

  agents:
    <<: *service
    command: [agent]
    ports: ["127.0.0.1:8001:8001", "127.0.0.1:8002:8002"]
    depends_on:
      manager: {condition: service_healthy}
      gateway: {condition: service_healthy}
    environment:
      <<: *environment
      TOOLSERVER_URL: http://manager:8080
      LLM_GATEWAY_URL: http://gateway:8003
      GATEWAY_API_KEY:
      SYSTEM_PROMPT:
      MAX_TOOL_ROUNDS:
      HISTORY_TURNS:
      MAX_SESSIONS:
      AGENT_MAX_TOOLS:
      AGENT_MAX_SOCKETS:
      AGENT_MAX_MESSAGE_BYTES:
    healthcheck:
      <<: *health
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8001/health"]

volumes:
  mongodb:
  mongodb-socket:
  manager:
