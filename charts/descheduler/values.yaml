# Values written for the Go descheduler's chart work here unchanged, apart from the image.

# CronJob, or Deployment for the periodic, highly available form.
kind: CronJob

image:
  # A released chart names its own image. In a clone, build and push one, and name it here.
  repository: localhost/descheduler
  tag: "" # v<appVersion> when empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Prints the plan and evicts nothing. The role then lacks the right to evict, too.
dryRun: false

# The policy, without apiVersion and kind. It is expanded as a template, and nothing is merged into it.
# Empty: files/default-policy.yaml. Null: you supply the ConfigMap.
deschedulerPolicy: {}
deschedulerPolicyAPIVersion: descheduler/v1alpha2

# The cluster's KubeSchedulerConfiguration, if it is not the default one.
schedulerConfig: {}

# Keeps back-offs and the history in the ConfigMap <fullname>-state.
state:
  enabled: true

# The webhooks that placement.direct and drains.guard need.
webhook:
  # Null follows the policy. Set them if you supply the ConfigMap.
  enabled: null # for placement.direct
  guard: null # true also puts drains.guard into the policy; it needs kind: Deployment
  timeoutSeconds: 1
  # Without cert-manager, the chart makes a certificate and keeps it over upgrades until its last year.
  certManager:
    enabled: false
    issuerRef: {} # empty: a CA of the chart's own. A self-signed Issuer will not do.

command: [/bin/descheduler]
# Each becomes --key=value, or --key when null.
cmdOptions:
  v: 3

# CronJob only.
schedule: "*/2 * * * *"
suspend: false
cronJobApiVersion: batch/v1
# Unset by default: timeZone, startingDeadlineSeconds, activeDeadlineSeconds, ttlSecondsAfterFinished,
# successfulJobsHistoryLimit, failedJobsHistoryLimit.

# Deployment only. More than one replica needs leader election.
deschedulingInterval: 5m
replicas: 1
revisionHistoryLimit: null
# enabled, leaseDuration, renewDeadline, retryPeriod, resourceLock, resourceName, resourceNamespace
leaderElection: {}
podDisruptionBudget:
  enabled: false
  minAvailable: 1 # ignored when maxUnavailable is set
  maxUnavailable: ""
  annotations: {}
service:
  enabled: false
  ipFamilyPolicy: ""
  ipFamilies: []
serviceMonitor:
  enabled: false # brings the Service with it
  apiVersion: monitoring.coreos.com/v1
  namespace: ""
  additionalLabels: {}
  interval: ""
  honorLabels: true
  insecureSkipVerify: true # the default certificate is self-signed
  serverName: ""
  metricRelabelings: []
  relabelings: []

# Where a CronJob, which is too brief to scrape, pushes its metrics.
pushgateway:
  url: ""
prometheusRule:
  enabled: false # needs a Deployment, or pushgateway.url
  additionalLabels: {}
  staleAfterSeconds: 3600
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  requests: { cpu: 500m, memory: 256Mi }
  # Auto is 500m, or 1500m with the webhook: under one core, planning would get its answers throttled.
  # 512Mi is enough for 5,000 nodes; see docs/performance.md.
  limits: { cpu: Auto, memory: 512Mi }
# With the guard, 10258 stands for 9443 here and in the probe, or for cmdOptions.secure-port.
ports:
  - { containerPort: 10258, protocol: TCP }
livenessProbe:
  httpGet: { path: /healthz, port: 10258, scheme: HTTPS }
  initialDelaySeconds: 5
  periodSeconds: 20
  timeoutSeconds: 5
  failureThreshold: 3
securityContext:
  runAsUser: 1000
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  privileged: false
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
podSecurityContext: {}
priorityClassName: system-cluster-critical
schedulerName: ""
runtimeClassName: ""
hostUsers: null
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
dnsConfig: {}
initContainers: []

rbac:
  create: true
  # The right to patch pods, which comes with a ValidatingAdmissionPolicy that confines it.
  # Null: granted, unless the policy turns off surges and the trafficGrace and does not direct. What a later run needs
  # to clear up is kept over upgrades.
  patchPods: null
  # The right to patch nodes, which another such policy confines to our own soft taint.
  # Null: granted if the policy steers or directs, and then kept over upgrades, so that a later run can remove the taints.
  patchNodes: null
# Groups that may run `history` and `explain`. They can only read.
readers:
  groups: []
  # False grants only this chart's ConfigMaps. True also lets them list nodes, and every namespace's pods and workloads.
  clusterWide: true
serviceAccount:
  create: true
  name: ""
  annotations: {}
# Mounted unless automountServiceAccountToken is true.
extraServiceAccountVolumes: []
extraServiceAccountVolumeMounts: []

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
deploymentAnnotations: {}
cronJobLabels: {}
cronJobAnnotations: {}
jobLabels: {}
jobAnnotations: {}
