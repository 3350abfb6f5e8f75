apiVersion: apps/v1
kind: Deployment
metadata:
  name: agents
  namespace: toolserver
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: toolserver-agents}
  template:
    metadata:
      labels: {app.kubernetes.io/name: toolserver-agents}
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: toolserver-agents}
      containers:
        - name: toolserver
          image: toolserver
          args: [agent]
          ports:
            - {name: http, containerPort: 8001}
          env:
            - {name: TOOLSERVER_URL, value: "http://manager:8080"}
            - {name: LLM_GATEWAY_URL, value: "http://gateway:8003"}
          envFrom:
            - secretRef: {name: agents, optional: true}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: agents
  namespace: toolserver
spec:
  selector: {app.kubernetes.io/name: toolserver-agents}
  ports:
    - {name: http, port: 8001, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agents
  namespace: toolserver
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: toolserver-agents}
