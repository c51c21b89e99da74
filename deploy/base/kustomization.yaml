apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - indexer.yaml
  - sampler.yaml
  - network.yaml

labels:
  - pairs:
      app.kubernetes.io/name: guiderail
    includeTemplates: true

# Every flag is also a GUIDERAIL_* variable. An overlay changes these with `behavior: merge`, which restarts
# the pods. The pods' own arguments are only the ports and paths that the manifests depend on.
configMapGenerator:
  - name: guiderail-indexer
    literals:
      - GUIDERAIL_HOST=0.0.0.0
      - GUIDERAIL_COMPILE_WORKERS=2
      - GUIDERAIL_MAX_STORE_BYTES=2GiB
      - GUIDERAIL_DRAIN_SECONDS=15
  - name: guiderail-sampler
    literals:
      - GUIDERAIL_HOST=0.0.0.0
      - GUIDERAIL_MODEL=ibm-granite/granite-4.0-350m
      - GUIDERAIL_INDEXER=dns:///guiderail-indexer:50052
      - GUIDERAIL_DRAIN_SECONDS=120
