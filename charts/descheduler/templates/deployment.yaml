{{- if eq .Values.kind "Deployment" }}
{{- $replicas := .Values.replicas | default 1 | int }}
{{- if and (gt $replicas 1) (not (include "descheduler.lease" .)) }}
{{- fail "more than one replica needs leaderElection.enabled: true" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "descheduler.metadata" (dict "root" . "annotations" .Values.deploymentAnnotations) }}
spec:
  replicas: {{ $replicas }}
  {{- if regexMatch "^[0-9]" (toString .Values.revisionHistoryLimit) }}
  revisionHistoryLimit: {{ int64 .Values.revisionHistoryLimit }}
  {{- end }}
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  template: {{- include "descheduler.pod" . | nindent 4 }}
{{- with .Values.podDisruptionBudget }}
{{- if .enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "descheduler.metadata" (dict "root" $ "annotations" .annotations) }}
spec:
  {{- if regexMatch "^[0-9]" (toString .maxUnavailable) }}
  maxUnavailable: {{ .maxUnavailable }}
  {{- else }}
  minAvailable: {{ .minAvailable }}
  {{- end }}
  {{- with .unhealthyPodEvictionPolicy }}
  unhealthyPodEvictionPolicy: {{ . }}
  {{- end }}
  selector:
    matchLabels: {{- include "descheduler.selector" $ | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
