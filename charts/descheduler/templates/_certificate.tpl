{{- define "descheduler.webhookService" -}}
{{ include "descheduler.fullname" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- define "descheduler.webhookHost" -}}
{{ include "descheduler.webhookService" . }}.{{ include "descheduler.namespace" . }}.svc
{{- end }}

{{- define "descheduler.usesCertManager" -}}
{{ if ((.Values.webhook).certManager).enabled }}true{{ end }}
{{- end }}

{{/* The two differ, so that Helm and cert-manager never meet in one Secret. */}}
{{- define "descheduler.webhookSecret" -}}
{{ include "descheduler.webhookService" . }}-{{ if include "descheduler.usesCertManager" . }}issued{{ else }}tls{{ end }}
{{- end }}

{{/*
The Secret's data: what is installed, or else a new pair. `helm template` cannot look, and makes a new one each time.
It is kept in .Values, since the Secret, the webhook and the pod's checksum must all see the same pair.
*/}}
{{- define "descheduler.certificate" -}}
{{- if not (hasKey .Values "renderedCertificate") -}}
{{- $data := (lookup "v1" "Secret" (include "descheduler.namespace" .) (include "descheduler.webhookSecret" .)).data | default dict -}}
{{- if not (and (get $data "tls.crt") (get $data "tls.key")) -}}
{{- $made := genSelfSignedCert "descheduler" nil (list (include "descheduler.webhookHost" .)) 3650 -}}
{{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) -}}
{{- end -}}
{{- $_ := set .Values "renderedCertificate" (pick $data "tls.crt" "tls.key") -}}
{{- end -}}
{{ toYaml .Values.renderedCertificate }}
{{- end }}
