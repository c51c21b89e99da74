apiVersion: apps/v1
kind: Deployment
metadata:
  name: guiderail-sampler
spec:
  template:
    spec:
      initContainers:
        - name: copy-snapshot
          image: the-samplers-own # see `replacements`
          command: [cp, -f, /published/constraints.snapshot, /snapshot/constraints.snapshot]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: published, mountPath: /published, readOnly: true}
            - {name: snapshot, mountPath: /snapshot}
      containers:
        - name: sampler
          volumeMounts:
            - {name: snapshot, mountPath: /snapshot, readOnly: true}
      volumes:
        - name: published
          persistentVolumeClaim: {claimName: guiderail-snapshots, readOnly: true}
        - name: snapshot
          emptyDir: {}
