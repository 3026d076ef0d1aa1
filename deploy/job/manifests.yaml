# Generated from charts/descheduler by `make manifests`.
apiVersion: batch/v1
kind: Job
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.2.0
  name: descheduler
  namespace: kube-system
spec:
  backoffLimit: 0
  template:
    metadata:
      annotations:
        checksum/config: 783fc9dc23a5e6d5688ed65dc1e95896479bf568e90009663be7bf52c19be511
      labels:
        app.kubernetes.io/instance: descheduler
        app.kubernetes.io/name: descheduler
    spec:
      containers:
      - args:
        - --policy-config-file=/policy-dir/policy.yaml
        - --state-configmap=kube-system/descheduler-state
        - --v=3
        command:
        - /bin/descheduler
        image: localhost/descheduler:v0.2.0
        imagePullPolicy: IfNotPresent
        livenessProbe:
          failureThreshold: 3
          httpGet:
            path: /healthz
            port: 10258
            scheme: HTTPS
          initialDelaySeconds: 5
          periodSeconds: 20
          timeoutSeconds: 5
        name: descheduler
        ports:
        - containerPort: 10258
          protocol: TCP
        resources:
          limits:
            cpu: 500m
            memory: 512Mi
          requests:
            cpu: 500m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          privileged: false
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - mountPath: /policy-dir
          name: policy-volume
      priorityClassName: system-cluster-critical
      restartPolicy: Never
      serviceAccountName: descheduler
      volumes:
      - configMap:
          name: descheduler
        name: policy-volume
