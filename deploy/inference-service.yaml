# An example: serves detector.onnx from the folder `detector` of the volume claim `models`, on one to four GPUs.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: detector
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 4
    model:
      runtime: stoker
      modelFormat: { name: onnx }
      protocolVersion: v2
      storageUri: pvc://models/detector
      resources:
        limits: { nvidia.com/gpu: 1 }
