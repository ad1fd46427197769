# Targets: cpu (the default), gpu and cluster. BASE is any Debian-like image with Python 3.11 or later and its venv module.
ARG BASE=python:3.13-slim

FROM ${BASE} AS service
ENV PATH=/opt/kmeansd/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    KMEANSD_HOST=0.0.0.0 \
    KMEANSD_PORT=8000 \
    KMEANSD_DATA_DIR=/data
COPY requirements/serve.txt /tmp/
RUN python3 -m venv /opt/kmeansd \
    && pip install --quiet --no-deps --requirement /tmp/serve.txt \
    && useradd --uid 10001 --create-home kmeansd \
    && install --directory --owner kmeansd --group kmeansd /data
# This compiles the kernels, for several levels of CPU. Each container loads the best that it can run.
RUN --mount=type=bind,target=/source pip install --quiet --no-deps /source
USER 10001
ENV HOME=/home/kmeansd
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD python -I -S -c "import http.client, os, sys; \
server = http.client.HTTPConnection('127.0.0.1', int(os.environ['KMEANSD_PORT'])); \
server.request('GET', '/readyz'); sys.exit(server.getresponse().status != 200)"
ENTRYPOINT ["kmeansd"]
CMD ["serve"]

# The CUDA libraries come as wheels, and the NVIDIA container runtime brings the driver.
FROM service AS gpu
USER root
COPY requirements/gpu.txt /tmp/
RUN pip install --quiet --no-deps --requirement /tmp/gpu.txt \
    && install --directory --owner kmeansd --group kmeansd /gpu-cache
USER 10001
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    TRITON_CACHE_DIR=/gpu-cache/triton \
    CUPY_CACHE_DIR=/gpu-cache/cupy

FROM service AS cluster
USER root
COPY requirements/cluster.txt /tmp/
RUN pip install --quiet --no-deps --requirement /tmp/cluster.txt
USER 10001

FROM service AS cpu
