# One replica, since it owns its database.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: newsdesk-monitor
spec:
  replicas: 1
  serviceName: monitor
  selector:
    matchLabels: {app: newsdesk-monitor}
  template:
    metadata:
      labels: {app: newsdesk-monitor}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: monitor
          image: newsdesk:0.3.0
          args: [monitor, --config, /project/newsdesk.toml]
          envFrom:
            - secretRef: {name: newsdesk-store}
          env:
            - name: NEWSDESK_SASL_USER
              valueFrom:
                secretKeyRef: {name: newsdesk-kafka, key: user}
          ports:
            - {name: http, containerPort: 9109}
          # After an upgrade, it migrates its database before it answers.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: token, mountPath: /run/secrets/monitor, readOnly: true}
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
        - name: token
          secret: {secretName: newsdesk-monitor, defaultMode: 0440}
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
  name: monitor
spec:
  clusterIP: None
  selector: {app: newsdesk-monitor}
  ports:
    - {name: http, port: 9109}
