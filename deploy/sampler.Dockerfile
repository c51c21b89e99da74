# From the project's root: docker build -f deploy/sampler.Dockerfile -t guiderail-sampler:0.1.0 .
FROM python:3.11-slim-bookworm

# torch's default build brings CUDA with it, and runs on a CPU too. For an image that is gigabytes smaller,
# set TORCH_INDEX_URL to PyTorch's index of CPU builds.
ARG TORCH_VERSION=2.13.0
ARG TORCH_INDEX_URL=""
RUN PIP_INDEX_URL="$TORCH_INDEX_URL" pip install --no-cache-dir "torch==$TORCH_VERSION"

RUN --mount=target=/src pip install --no-cache-dir "/src/.[sampler]" \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp guiderail \
    && install --directory --owner guiderail --group guiderail /models

# It writes only to /models and /tmp.
USER 10001:10001
ENV GUIDERAIL_HOST=0.0.0.0 \
    HF_HOME=/models \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the GPU's driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
EXPOSE 50051 8000
ENTRYPOINT ["guiderail-sampler"]
