# The daemon as a sidecar. train.py calls dyn_prof.init("/prof/job").
#
#   kubectl exec train -c dyn-prof -- dyn-prof profile --hosts localhost --active 3
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
  volumes:
    - name: prof
      emptyDir: {}
  initContainers:
    # With this restart policy it runs beside the job, and ends with it.
    - name: dyn-prof
      restartPolicy: Always
      image: your-training-image
      # For callers outside the pod, mount a secret and add --bind and --certs-dir.
      command: [dyn-prof, daemon, --dir, /prof/job, --allow-output, /prof, --metrics-port, "9778"]
      resources:
        requests: { cpu: 10m, memory: 32Mi }
      volumeMounts:
        - { name: prof, mountPath: /prof }
  containers:
    - name: train
      image: your-training-image
      command: [torchrun, --nproc-per-node, "8", train.py]
      volumeMounts:
        - { name: prof, mountPath: /prof }
