# Runs two shmeter pods in front of a Service called app. Set the image and UPSTREAM below, and then run:
#
#   kubectl apply -f packaging/kubernetes.yml

apiVersion: v1
kind: ConfigMap
metadata:
  name: shmeter
data:
  shmeter.conf: |
    # The pod has no CPU limit, so `auto` would start a worker for every CPU of the node.
    worker_processes 2;

    pid /run/shmeter/shmeter.pid;
    shm_zone size=32m path=/run/shmeter/shmeter.zone;

    # Keep accepting requests until every node has learnt that the pod is shutting down.
    shutdown_delay 5s;

    metrics {
        listen 0.0.0.0:9145;
    }

    http {
        upstream app {
            server ${env:UPSTREAM};
        }

        server {
            listen 8080;

            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;

            location / {
                proxy_pass http://app;
            }
        }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shmeter
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: shmeter
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shmeter
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9145"
    spec:
      # This must cover shutdown_delay (5s), shutdown_timeout (25s by default) and the last flush.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: shmeter
          image: registry.example/shmeter:0.1.0
          env:
            - {name: UPSTREAM, value: "app:80"}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9145}
          startupProbe:
            httpGet: {path: /-/ready, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          # The next two probes tolerate the 5 seconds that shmeter takes to replace a hung reader process.
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /-/healthy, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 3
          # The zone (shmeter's shared-memory file) counts towards the container's memory.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: conf, mountPath: /etc/shmeter, readOnly: true}
            - {name: zone, mountPath: /run/shmeter}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: conf
          configMap: {name: shmeter}
        # This volume keeps the counts when the container restarts. It has room for two zones, because
        # shmeter keeps a damaged zone beside the new one.
        - name: zone
          emptyDir: {medium: Memory, sizeLimit: 80Mi}
        # A long request's body waits here if the conf has it read first, as `llm_usage` does.
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: shmeter
spec:
  selector:
    app.kubernetes.io/name: shmeter
  ports:
    - {name: http, port: 80, targetPort: http}
