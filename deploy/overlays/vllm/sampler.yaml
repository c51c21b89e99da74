apiVersion: apps/v1
kind: Deployment
metadata:
  name: guiderail-sampler
spec:
  progressDeadlineSeconds: 4800 # past the pull of a large image and the startup probe's hour
  template:
    spec:
      containers:
        - name: sampler
          env:
            - name: VLLM_ENGINE_READY_TIMEOUT_S # as long as the startup probe
              value: "3600"
            - name: VLLM_HOST_IP # its workers are all in this pod
              value: 127.0.0.1
          startupProbe: # an hour, to download, load and compile the model
            failureThreshold: 720
          resources: # a core each for the sampler, the engine and the two workers, and two for prompts and masks
            requests: {cpu: "6", memory: 32Gi, ephemeral-storage: 30Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: 2}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: cache # compiled graphs and GPU kernels
          emptyDir: {}
        - name: shm # the workers talk through it, and a container has only 64 MiB. It counts as the pod's memory.
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
