# Two proxies in front of the Service called app. Set the image and UPSTREAM, and then:
#
#   kubectl apply -f packaging/kubernetes.yml

apiVersion: v1
kind: ConfigMap
metadata:
  name: shmeter
data:
  shmeter.conf: |
    # Without a CPU limit, auto would start one for each CPU of the node.
    worker_processes 2;

    pid /run/shmeter/shmeter.pid;
    shm_zone size=32m path=/run/shmeter/shmeter.zone;

    # Requests still arrive until every node has heard that the pod is ending.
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
      # shutdown_delay, shutdown_timeout, and the last flush.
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
          # Both allow for the 5 seconds that it takes to replace a hung reader.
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
          # The zone counts as the container's memory.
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
      volumes:
        - name: conf
          configMap: {name: shmeter}
        # It outlives the container. A damaged zone is set aside in it, so it has room for two.
        - name: zone
          emptyDir: {medium: Memory, sizeLimit: 80Mi}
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
