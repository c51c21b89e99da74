apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base

components:
  - ../../components/gpu

configMapGenerator:
  - name: guiderail-sampler
    behavior: merge
    literals:
      - GUIDERAIL_DEVICE=cuda # with no usable GPU the pod then fails, where `auto` would take the CPU

patches:
  - path: sampler.yaml
