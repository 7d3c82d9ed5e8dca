# KEDA adds workers as the group falls behind, up to one for each partition.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: newsdesk-worker
spec:
  scaleTargetRef: {name: newsdesk-worker}
  # Never zero: the next article would wait for a pod to start.
  minReplicaCount: 1
  maxReplicaCount: 12
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: kafka.kafka.svc:9093
        consumerGroup: newsdesk
        topic: articles
        lagThreshold: "10000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
      authenticationRef: {name: newsdesk-kafka}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: newsdesk-kafka
spec:
  secretTargetRef:
    - {parameter: username, name: newsdesk-kafka, key: user}
    - {parameter: password, name: newsdesk-kafka, key: password}
    - {parameter: ca, name: newsdesk-kafka, key: ca.pem}
