# No indexer: samplers serve the constraints of one snapshot, and refuse any other.
# It reads constraints.snapshot from a PersistentVolumeClaim that you provide, guiderail-snapshots.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configMapGenerator:
  - name: guiderail-sampler
    behavior: merge
    literals:
      - GUIDERAIL_INDEXER= # empty is unset
      - GUIDERAIL_SNAPSHOT=/snapshot/constraints.snapshot

patches:
  - path: sampler.yaml
  - target:
      name: guiderail-indexer
    patch: |-
      $patch: delete
      apiVersion: any
      kind: any
      metadata:
        name: any

# The copy runs in the sampler's image, whichever that is, so that a pod pulls only one.
replacements:
  - source:
      kind: Deployment
      name: guiderail-sampler
      fieldPath: spec.template.spec.containers.[name=sampler].image
    targets:
      - select: {kind: Deployment, name: guiderail-sampler}
        fieldPaths: ["spec.template.spec.initContainers.[name=copy-snapshot].image"]
