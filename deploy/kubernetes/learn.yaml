# One replica, since it owns its database. Its volume also holds the archive, for retraining.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: newsdesk-learn
spec:
  replicas: 1
  serviceName: learn
  selector:
    matchLabels: {app: newsdesk-learn}
  template:
    metadata:
      labels: {app: newsdesk-learn}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: learn
          image: newsdesk:0.3.0
          args: [learn, --config, /project/newsdesk.toml]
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
          # Retraining needs as much memory as `newsdesk train`.
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: data, mountPath: /data}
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
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: learn
spec:
  clusterIP: None
  selector: {app: newsdesk-learn}
  ports:
    - {name: metrics, port: 9108}
