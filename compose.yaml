# docker compose up                        on the CPU
# docker compose -f docker/gpu.yaml up     on an NVIDIA GPU, with the same data
name: kmeansd

services:
  kmeansd:
    build:
      context: .
      target: cpu
    image: kmeansd:cpu
    pull_policy: build
    ports:
      - 127.0.0.1:${KMEANSD_PORT:-8000}:8000
    environment:
      # Only this machine and this project's containers can connect, so no key is needed unless one is set.
      KMEANSD_OPEN: "1"
      KMEANSD_ALLOWED_HOSTS: kmeansd
      KMEANSD_API_KEY: ${KMEANSD_API_KEY:-}
    volumes:
      - data:/data
    init: true
    restart: unless-stopped
    stop_grace_period: 20s
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]

volumes:
  data:
