# Checks each GPU node once. The report is the log of the container `check`: see fleet.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpudiag
spec:
  selector:
    matchLabels: {app: gpudiag}
  template:
    metadata:
      labels: {app: gpudiag}
    spec:
      automountServiceAccountToken: false
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # A DaemonSet restarts a container that ends, and an init container that fails.
      initContainers:
        - name: check
          image: gpudiag  # as built in ci.md
          command:
            - sh
            - -c
            - gpudiag check --node-name "$NODE_NAME" --expect-gpus 8 --deadline 600 --no-redact --format json || true
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            limits:
              nvidia.com/gpu: 8  # all that a node has, as in --expect-gpus
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: done
          image: gpudiag
          command: [sleep, infinity]
      volumes:  # a pod's own /dev/shm has 64 MiB, of which setup.shm warns
        - {name: shm, emptyDir: {medium: Memory}}
      terminationGracePeriodSeconds: 1
