# One machine: docker compose -f deploy/compose.yaml up --build
# gRPC is then at 127.0.0.1:50051, OpenAI's API at http://127.0.0.1:8000/v1, and Anthropic's at
# http://127.0.0.1:8000. For a GPU, see compose.gpu.yaml.
name: guiderail

x-service: &service
  init: true # process 1 would ignore SIGTERM while it loads
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 40s # past the 30 s of draining
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import grpc
        from grpc_health.v1 import health_pb2 as messages, health_pb2_grpc as stubs
        health = stubs.HealthStub(grpc.insecure_channel("127.0.0.1:50050"))
        answer = health.Check(messages.HealthCheckRequest(), timeout=5)
        raise SystemExit(answer.status != answer.SERVING)
    interval: 10s
    timeout: 10s
    start_period: 30m # to download and load the model

services:
  indexer:
    <<: *service
    image: guiderail-indexer:0.1.0
    build: {context: .., dockerfile: deploy/indexer.Dockerfile}
    command: [--health-port=50050]
    volumes: ["store:/data"]

  sampler:
    <<: *service
    image: guiderail-sampler:0.1.0
    build:
      context: ..
      dockerfile: deploy/sampler.Dockerfile
      args: [TORCH_INDEX_URL]
    command: ["--indexer=indexer:50052", --http-port=8000, --health-port=50050]
    environment: [GUIDERAIL_MODEL, HF_TOKEN] # passed on from your shell, if they are set
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8000:8000"]
    volumes: ["models:/models"]
    depends_on: [indexer]

volumes:
  store:
  models:
