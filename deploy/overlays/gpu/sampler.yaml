apiVersion: apps/v1
kind: Deployment
metadata:
  name: guiderail-sampler
spec:
  template:
    spec:
      containers:
        - name: sampler
          resources:
            requests: {memory: 8Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
