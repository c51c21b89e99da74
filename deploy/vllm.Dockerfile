# From the project's root: docker build -f deploy/vllm.Dockerfile -t guiderail-vllm:0.1.0 .
# The sampler on vLLM's engine. vLLM's image brings CUDA, torch, uv, and the library path that GKE needs.
ARG VLLM_VERSION=0.36.0
FROM vllm/vllm-openai:v$VLLM_VERSION

# Kernels are compiled for a CPU and found again by its name. `generic` runs on every node.
ARG CPU_NAME=generic
ENV NUMBA_CPU_NAME=$CPU_NAME \
    NUMBA_CPU_FEATURES="" \
    GUIDERAIL_KERNEL_CACHE=/opt/guiderail/kernels

# Naming vLLM keeps its pins in force. pip would undo the image's choice of NCCL, which only uv is told of.
ARG VLLM_VERSION
RUN --mount=target=/src uv pip install --system --no-cache "/src/.[sampler]" "vllm==$VLLM_VERSION" \
    && python3 -c "from guiderail.index.index import ready_kernels; ready_kernels()" \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /cache guiderail \
    && install --directory --owner guiderail --group guiderail /cache /models

# It writes only to /cache, /models, /tmp and /dev/shm. vLLM, Triton and FlashInfer compile into HOME.
USER 10001:10001
ENV GUIDERAIL_HOST=0.0.0.0 \
    GUIDERAIL_BACKEND=vllm \
    HOME=/cache \
    HF_HOME=/models \
    VLLM_NO_USAGE_STATS=1
EXPOSE 50051 8000
ENTRYPOINT ["guiderail-sampler"]
