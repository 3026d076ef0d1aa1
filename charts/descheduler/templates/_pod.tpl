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
{{- with include "descheduler.lease" . }}
- --leader-elect=true
- --leader-elect-resource-namespace={{ dir . }}
- --leader-elect-resource-name={{ base . }}
{{- range $key := list "leaseDuration" "renewDeadline" "retryPeriod" "resourceLock" }}
{{- with get $.Values.leaderElection $key }}
- --leader-elect-{{ kebabcase $key }}={{ . }}
{{- end }}
{{- end }}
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
metadata:
  labels: {{- merge (include "descheduler.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{- merge (dict "checksum/config" $checksum) (.Values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "descheduler.account" . | quote }}
  {{- if eq .Values.kind "CronJob" }}
  restartPolicy: Never
  {{- end }}
  {{- if kindIs "bool" .Values.automountServiceAccountToken }}
  automountServiceAccountToken: {{ .Values.automountServiceAccountToken }}
  {{- end }}
  {{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "dnsConfig" "initContainers" }}
  {{- with get $.Values $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- with .Values.podSecurityContext }}
  securityContext: {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: descheduler
      image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default (print "v" .Chart.AppVersion) }}"
      imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
      args: {{- include "descheduler.arguments" . | nindent 8 }}
      {{- range $key := list "command" "ports" "livenessProbe" "resources" "securityContext" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      volumeMounts:
        - { name: policy-volume, mountPath: /policy-dir }
        {{- if .Values.schedulerConfig }}
        - { name: scheduler-volume, mountPath: /scheduler-dir }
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
    {{- with and $extras .Values.extraServiceAccountVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
