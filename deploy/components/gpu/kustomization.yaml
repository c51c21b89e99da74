# What samplers on GPUs share, whichever their back end: nodes, rollouts, and scaling on the queue.
#
# Scaling needs an adapter that serves the samplers' gauges, by pod, at custom.metrics.k8s.io. One is
# prometheus-adapter, over a Prometheus that labels the series with `namespace` and `pod`, in a namespace that is
# labelled guiderail/metrics=true. Without an adapter the replicas stay at the minimum.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: sampler.yaml
