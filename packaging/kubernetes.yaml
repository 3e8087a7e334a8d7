# One Rota server. docs/deploy.md explains it. Push the image, name it below, and then:
#
#   kubectl create secret generic rota-tokens \
#     --from-literal=owner=$(openssl rand -hex 32) --from-literal=client=$(openssl rand -hex 32)
#   kubectl apply -f packaging/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: rota
data:
  rota.yaml: |
    host: 0.0.0.0
    port: 8000
    grpc-port: 8001
    token-file: /run/rota/owner
    request-token-file: /run/rota/client
    drain: 30
    paths: [/models]
    watch: true
---
# Whatever puts programs here must mount it too. From another node that takes ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rota-models
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: rota
spec:
  selector: {app.kubernetes.io/name: rota}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
# Not a Deployment, since only one server at a time can have a state directory.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rota
spec:
  serviceName: rota
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rota}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rota}
    spec:
      # Room for preStop, for a control action that is under way, for `drain`, and for checkpoints.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rota
          image: registry.example/rota:0.2.0
          args: [serve, --config=/etc/rota/rota.yaml]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # It listens before its programs load, so a slow load only keeps it unready.
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
          # SIGTERM closes the ports at once, and the Service takes a moment to stop using them.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rota}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: config, mountPath: /etc/rota, readOnly: true}
            - {name: tokens, mountPath: /run/rota, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: rota-models}
        - name: config
          configMap: {name: rota}
        - name: tokens
          secret: {secretName: rota-tokens, defaultMode: 288} # 0440
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
