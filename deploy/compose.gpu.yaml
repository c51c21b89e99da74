# Gives the sampler a GPU. It needs NVIDIA's container toolkit, and torch's default build.
#   docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up --build
services:
  sampler:
    environment: [GUIDERAIL_DEVICE=cuda] # with no usable GPU it then fails, where `auto` would take the CPU
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
