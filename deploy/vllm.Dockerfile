# From the project's root: docker build -f deploy/vllm.Dockerfile -t guiderail-vllm:0.1.0 .
# The sampler on vLLM's engine. vLLM's image brings CUDA, torch, uv, and the library path that GKE needs.
ARG VLLM_VERSION=0.36.0
FROM vllm/vllm-openai:v$VLLM_VERSION

# Naming vLLM keeps its pins in force. pip would undo the image's choice of NCCL, which only uv is told of.
ARG VLLM_VERSION
RUN --mount=target=/src uv pip install --system --no-cache "/src/.[sampler]" "vllm==$VLLM_VERSION" \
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
