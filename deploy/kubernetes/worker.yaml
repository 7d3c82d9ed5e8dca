apiVersion: apps/v1
kind: Deployment
metadata:
  name: newsdesk-worker
spec:
  # No replicas: KEDA sets them. A worker whose model does not load never replaces one that works.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: newsdesk-worker}
  template:
    metadata:
      labels: {app: newsdesk-worker}
    spec:
      automountServiceAccountToken: false
      # Service links are variables named NEWSDESK_*, like our options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: newsdesk:0.3.0
          args: [worker, --config, /project/newsdesk.toml]
          envFrom:
            - secretRef: {name: newsdesk-store}
          env:
            - name: NEWSDESK_SASL_USER
              valueFrom:
                secretKeyRef: {name: newsdesk-kafka, key: user}
          ports:
            - {name: metrics, containerPort: 9108}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          # The limit covers a 1 MB gzip batch that expands to 1 GiB (docs/operating.md#memory).
          # A large kNN model needs more memory. A CPU limit would only add latency.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: project
          configMap: {name: newsdesk}
        # A registry's Protobuf schemas are compiled in a temporary directory.
        - name: tmp
          emptyDir: {}
        - name: kafka
          secret: {secretName: newsdesk-kafka, defaultMode: 0440}
---
# Headless, so that the name resolves to every worker, as prometheus.yml expects.
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: newsdesk-worker}
  ports:
    - {name: metrics, port: 9108}
