# From the project's root: docker build -f deploy/indexer.Dockerfile -t guiderail-indexer:0.1.0 .
FROM python:3.11-slim-bookworm

RUN --mount=target=/src pip install --no-cache-dir /src/. \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp guiderail \
    && install --directory --owner guiderail --group guiderail /data

# It writes only to /data and /tmp.
USER 10001:10001
ENV GUIDERAIL_HOST=0.0.0.0 \
    GUIDERAIL_DATA_DIR=/data
EXPOSE 50052
ENTRYPOINT ["guiderail-indexer"]
