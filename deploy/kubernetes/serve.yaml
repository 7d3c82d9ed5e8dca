# Labels over HTTP, for a CMS. It needs no Kafka, and a replica uses one core.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: newsdesk-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: newsdesk-serve}
  template:
    metadata:
      labels: {app: newsdesk-serve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: serve
          image: newsdesk:0.3.0
          args: [serve, --config, /project/newsdesk.toml]
          envFrom:
            - secretRef: {name: newsdesk-store}
          ports:
            - {name: http, containerPort: 9110}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # Requests still arrive until every node has removed the pod from its endpoints.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: project, mountPath: /project, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: token, mountPath: /run/secrets/serve, readOnly: true}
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
        - name: token
          secret: {secretName: newsdesk-serve, defaultMode: 0440}
---
# What the CMS calls: http://newsdesk-serve:9110/classify
apiVersion: v1
kind: Service
metadata:
  name: newsdesk-serve
spec:
  selector: {app: newsdesk-serve}
  ports:
    - {name: http, port: 9110}
---
# Headless, so that Prometheus finds every replica.
apiVersion: v1
kind: Service
metadata:
  name: serve
spec:
  clusterIP: None
  selector: {app: newsdesk-serve}
  ports:
    - {name: http, port: 9110}
