# What the three Deployments share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: toolserver
          imagePullPolicy: IfNotPresent
          env:
            - {name: TOOLSERVER_HOST, value: 0.0.0.0}
            - {name: TOOLSERVER_CONFIG, value: /etc/toolserver}
            # Named one by one, so that a pod does not start without them: it would keep a store of its own.
            - name: DB_URI
              valueFrom:
                secretKeyRef: {name: toolserver, key: DB_URI}
            - name: TOOLSERVER_API_KEYS
              valueFrom:
                secretKeyRef: {name: toolserver, key: TOOLSERVER_API_KEYS}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 300
          # /health asks neither the store nor the cluster, so their outages restart nothing.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The Service needs a moment to stop sending requests here.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/toolserver, readOnly: true}
            - {name: scratch, mountPath: /data, subPath: data}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - name: settings
          configMap: {name: settings}
        - name: scratch
          emptyDir: {}
