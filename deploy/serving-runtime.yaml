# Lets the InferenceServices of one namespace run on Stoker. docs/clusters.md describes it.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: stoker
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  # With no autoSelect, it serves only the InferenceServices that name it.
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: stoker:0.1.0 # put your registry in front
      # KServe sends requests to 8080 unless an InferenceService names another port.
      args: [serve, /mnt/models, --host, 0.0.0.0, --port, "8080", --grpc-port, "9000", --strict-readiness]
      env:
        - name: STOKER_TOKEN
          valueFrom:
            secretKeyRef: { name: stoker, key: token }
      # It is live while it builds its kernels, so it needs no startupProbe.
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
      resources:
        requests: { cpu: "2", memory: 4Gi }
        limits: { cpu: "8", memory: 8Gi }
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
      volumeMounts:
        - { name: kernels, mountPath: /var/cache/stoker }
  volumes:
    - name: kernels
      emptyDir: {}
