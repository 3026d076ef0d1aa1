{{- if kindIs "map" .Values.deschedulerPolicy }}
---
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" .) }}
data:
  policy.yaml: | {{- include "descheduler.policy" . | nindent 4 }}
{{- end }}
{{- if .Values.schedulerConfig }}
---
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" . "suffix" "-scheduler") }}
data:
  scheduler.yaml: | {{- include "descheduler.schedulerConfig" . | nindent 4 }}
{{- end }}
{{- if include "descheduler.keepsState" . }}
---
# The program fills it. It has no data here, so that an upgrade leaves the state alone.
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" . "suffix" "-state") }}
{{- end }}
