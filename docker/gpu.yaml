# docker compose -f docker/gpu.yaml up     (needs the NVIDIA Container Toolkit)
name: kmeansd

services:
  kmeansd:
    extends:
      file: ../compose.yaml
      service: kmeansd
    build:
      target: gpu
    image: kmeansd:gpu
    volumes:
      - gpu-cache:/gpu-cache
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  data:
  gpu-cache:
