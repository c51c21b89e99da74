# Samplers on vLLM's engine, each with its model split over two GPUs of one node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../base

components:
  - ../../components/gpu

images:
  - {name: guiderail-sampler, newName: guiderail-vllm}

# tensor_parallel_size must equal the pod's nvidia.com/gpu, and divide the model's attention heads.
configMapGenerator:
  - name: guiderail-sampler
    behavior: merge
    literals:
      - GUIDERAIL_MODEL=Qwen/Qwen3-8B
      - 'GUIDERAIL_BACKEND_OPTIONS={"tensor_parallel_size": 2, "max_num_seqs": 128}'

patches:
  - path: sampler.yaml
  - target: {kind: HorizontalPodAutoscaler, name: guiderail-sampler}
    patch: |- # three quarters of max_num_seqs
      - {op: test, path: /spec/metrics/1/pods/metric/name, value: guiderail_sampler_running}
      - {op: replace, path: /spec/metrics/1/pods/target/averageValue, value: "96"}
