{{- if eq .Values.kind "CronJob" }}
apiVersion: {{ .Values.cronJobApiVersion | default "batch/v1" }}
kind: CronJob
{{ include "descheduler.metadata" (dict "root" . "name" (include "descheduler.cronJobName" .) "labels" .Values.cronJobLabels "annotations" .Values.cronJobAnnotations) }}
spec:
  schedule: {{ .Values.schedule | quote }}
  # A run whose waves outlast the schedule makes the next one wait.
  concurrencyPolicy: Forbid
  suspend: {{ .Values.suspend | default false }}
  {{- with .Values.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  {{- with .Values.startingDeadlineSeconds }}
  startingDeadlineSeconds: {{ int64 . }}
  {{- end }}
  {{- range $key := list "successfulJobsHistoryLimit" "failedJobsHistoryLimit" }}
  {{- if regexMatch "^[0-9]" (get $.Values $key | toString) }}
  {{ $key }}: {{ get $.Values $key | int64 }}
  {{- end }}
  {{- end }}
  jobTemplate:
    {{- if or .Values.jobLabels .Values.jobAnnotations }}
    metadata:
      labels: {{- .Values.jobLabels | default dict | toYaml | nindent 8 }}
      annotations: {{- .Values.jobAnnotations | default dict | toYaml | nindent 8 }}
    {{- end }}
    spec:
      {{- if include "descheduler.directs" . }}
      # A killed run may have left a pod gated, and its retry lifts the gate. One that failed by itself has done so.
      backoffLimit: 2
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: { containerName: descheduler, operator: In, values: [1, 2] }
      {{- else }}
      # A retry would start again with fresh eviction limits; the schedule brings the next run anyway.
      backoffLimit: 0
      {{- end }}
      {{- range $key := list "activeDeadlineSeconds" "ttlSecondsAfterFinished" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ int64 . }}
      {{- end }}
      {{- end }}
      template: {{- include "descheduler.pod" . | nindent 8 }}
{{- end }}
