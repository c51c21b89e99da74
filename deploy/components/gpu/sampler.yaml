apiVersion: apps/v1
kind: Deployment
metadata:
  name: guiderail-sampler
spec:
  strategy: # a rollout needs no spare GPU
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
---
# CPU use says little about a GPU's load. The metric that asks for more replicas wins.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: guiderail-sampler
spec:
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: guiderail_sampler_queue_depth}
        target: {type: AverageValue, averageValue: "4"}
    # Busy pods that keep up have no queue, so by that alone they would be removed.
    - type: Pods
      pods:
        metric: {name: guiderail_sampler_running}
        target: {type: AverageValue, averageValue: "24"} # of the batch's 32 rows
