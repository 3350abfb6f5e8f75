apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  namespace: toolserver
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: toolserver-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolserver-gateway}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: toolserver-gateway}
      containers:
        - name: toolserver
          image: toolserver
          args: [gateway]
          ports:
            - {name: http, containerPort: 8003}
          envFrom:
            - secretRef: {name: gateway, optional: true}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
  namespace: toolserver
spec:
  selector: {app.kubernetes.io/name: toolserver-gateway}
  ports:
    - {name: http, port: 8003, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
  namespace: toolserver
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolserver-gateway}
