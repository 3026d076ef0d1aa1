{{- define "descheduler.arguments" -}}
- --policy-config-file=/policy-dir/policy.yaml
{{- if .Values.schedulerConfig }}
- --scheduler-config=/scheduler-dir/scheduler.yaml
{{- end }}
{{- if include "descheduler.keepsState" . }}
- --state-configmap={{ include "descheduler.namespace" . }}/{{ include "descheduler.fullname" . }}-state
{{- end }}
{{- if eq .Values.kind "Deployment" }}
- --descheduling-interval={{ required "a Deployment needs deschedulingInterval" .Values.deschedulingInterval }}
{{- end }}
{{- if include "descheduler.hasWebhook" . }}
{{- if hasKey (.Values.cmdOptions | default dict) "tls-cert-file" }}
{{- /* The metrics keep the certificate that was given; the API server asks for the Service by name. */}}
- --tls-sni-cert-key=/webhook-tls/tls.crt,/webhook-tls/tls.key
{{- else }}
- --tls-cert-file=/webhook-tls/tls.crt
- --tls-private-key-file=/webhook-tls/tls.key
{{- end }}
{{- end }}
{{- if and (include "descheduler.guards" .) (not (hasKey (.Values.cmdOptions | default dict) "secure-port")) }}
- --secure-port={{ include "descheduler.port" . }}
{{- end }}
{{- with include "descheduler.lease" . }}
- --leader-elect=true
- --leader-elect-resource-namespace={{ dir . }}
- --leader-elect-resource-name={{ base . }}
{{- if and (include "descheduler.guards" $) (not $.Values.leaderElection.retryPeriod) }}
{{- /* Nobody guards between one leader and the next. */}}
- --leader-elect-retry-period=2s
{{- end }}
{{- range $key := list "leaseDuration" "renewDeadline" "retryPeriod" "resourceLock" }}
{{- with get $.Values.leaderElection $key }}
- --leader-elect-{{ kebabcase $key }}={{ . }}
{{- end }}
{{- end }}
{{- end }}
{{- with (.Values.pushgateway).url }}
- {{ print "--pushgateway=" . | quote }}
{{- end }}
{{- range $flag, $value := .Values.cmdOptions }}
- {{ kindIs "invalid" $value | ternary (print "--" $flag) (print "--" $flag "=" $value) | toYaml }}
{{- end }}
{{- if .Values.dryRun }}
- --dry-run
{{- end }}
{{- end }}

{{- define "descheduler.pod" -}}
{{- $checksum := print (include "descheduler.policy" .) (include "descheduler.schedulerConfig" .) | sha256sum -}}
{{- $extras := not .Values.automountServiceAccountToken -}}
{{- $hasWebhook := include "descheduler.hasWebhook" . -}}
{{- $annotations := dict "checksum/config" $checksum -}}
{{- if and $hasWebhook (not (include "descheduler.usesCertManager" .)) -}}
{{- /* A new pair restarts the pod: the kubelet would take a minute or more to update the mounted Secret. */ -}}
{{- $_ := set $annotations "checksum/certificate" (get (include "descheduler.certificate" . | fromYaml) "tls.crt" | sha256sum) -}}
{{- end -}}
metadata:
  labels: {{- merge (include "descheduler.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "descheduler.account" . | quote }}
  {{- if eq .Values.kind "CronJob" }}
  restartPolicy: Never
  {{- end }}
  {{- range $key := list "automountServiceAccountToken" "hostUsers" }}
  {{- if kindIs "bool" (get $.Values $key) }}
  {{ $key }}: {{ get $.Values $key }}
  {{- end }}
  {{- end }}
  {{- range $key := list "priorityClassName" "schedulerName" "runtimeClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "dnsConfig" "initContainers" }}
  {{- with get $.Values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if and $hasWebhook (eq .Values.kind "Deployment") (not .Values.tolerations) }}
  # If our node dies, a gated pod waits for our successor. Kubernetes' own default is 300 seconds.
  tolerations:
    - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30 }
    - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30 }
  {{- end }}
  {{- with .Values.podSecurityContext }}
  securityContext: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: descheduler
      image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default (print "v" .Chart.AppVersion) }}"
      imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
      args: {{- include "descheduler.arguments" . | nindent 8 }}
      {{- range $key := list "command" "ports" "livenessProbe" "securityContext" }}
      {{- with get $.Values $key }}
      {{- $text := dict $key . | toYaml }}
      {{- if include "descheduler.guards" $ }}
      {{- $text = regexReplaceAll `(?m)([pP]ort): 10258$` $text (print "${1}: " (include "descheduler.port" $)) }}
      {{- end }}
      {{- $text | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if include "descheduler.guards" . }}
      readinessProbe:
        httpGet: { path: /readyz, port: {{ include "descheduler.port" . }}, scheme: HTTPS }
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 5
      # The guard moves its own pod last.
      env:
        - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
        - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
      {{- end }}
      {{- with .Values.resources }}
      {{- $resources := deepCopy . }}
      {{- if eq (toString (.limits).cpu) "Auto" }}
      {{- $_ := set $resources.limits "cpu" (ternary "500m" "1500m" (empty $hasWebhook)) }}
      {{- end }}
      resources: {{- toYaml $resources | nindent 8 }}
      {{- end }}
      volumeMounts:
        - { name: policy-volume, mountPath: /policy-dir }
        {{- if .Values.schedulerConfig }}
        - { name: scheduler-volume, mountPath: /scheduler-dir }
        {{- end }}
        {{- if $hasWebhook }}
        - { name: webhook-tls, mountPath: /webhook-tls, readOnly: true }
        {{- end }}
        {{- with and $extras .Values.extraServiceAccountVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    - name: policy-volume
      configMap:
        name: {{ include "descheduler.fullname" . | quote }}
    {{- if .Values.schedulerConfig }}
    - name: scheduler-volume
      configMap:
        name: {{ include "descheduler.fullname" . }}-scheduler
    {{- end }}
    {{- if $hasWebhook }}
    - name: webhook-tls
      secret:
        secretName: {{ include "descheduler.webhookSecret" . | quote }}
    {{- end }}
    {{- with and $extras .Values.extraServiceAccountVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
