# docker compose -f docker/cluster.yaml up     with KMEANSD_DB_PASSWORD in docker/.env (see docs/scaling.md)
name: kmeansd-cluster

x-kmeansd: &kmeansd
  image: kmeansd:cluster
  pull_policy: never  # the api service builds it
  environment: &environment
    KMEANSD_DATABASE_URL: postgresql://kmeansd@postgres/kmeansd
    PGPASSWORD: &password ${KMEANSD_DB_PASSWORD:?choose a password for the database}
    KMEANSD_DASK_SCHEDULER: tcp://scheduler:8786
    # Unset, every container counts on all of the machine's cores and memory.
    KMEANSD_THREADS: ${KMEANSD_THREADS:-}
    KMEANSD_MAX_MEMORY_BYTES: ${KMEANSD_MAX_MEMORY_BYTES:-}
  volumes:
    - data:/data
  networks: [inside]
  depends_on:
    postgres:
      condition: service_healthy
  healthcheck:
    disable: true
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-dask: &dask
  <<: *kmeansd
  entrypoint: [dask]
  environment: {}
  depends_on: {}

services:
  api:
    <<: *kmeansd
    build:
      context: ..
      target: cluster
    pull_policy: build
    command: [serve, --workers, "0"]
    environment:
      <<: *environment
      KMEANSD_API_KEY: ${KMEANSD_API_KEY:-}  # without one, a key is made and printed
    ports:
      - 127.0.0.1:${KMEANSD_PORT:-8000}:8000
    networks: [inside, default]
    healthcheck: {}

  worker:
    <<: *kmeansd
    command: [worker]
    scale: 2

  scheduler:
    <<: *dask
    command: [scheduler, --host, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    volumes: []

  dask-worker:
    <<: *dask
    command: >-
      worker tcp://scheduler:8786 --nthreads ${KMEANSD_THREADS:-0} --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0
    volumes:
      - data:/data:ro
    depends_on: [scheduler]
    scale: 2

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: kmeansd
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, kmeansd]
      interval: 2s
      retries: 30
    stop_grace_period: 20s
    restart: unless-stopped

networks:
  inside:
    internal: true  # Dask runs the code of anyone who can reach it

volumes:
  data:
  database:
