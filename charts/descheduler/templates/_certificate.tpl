{{- define "descheduler.webhookService" -}}
{{ include "descheduler.fullname" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- define "descheduler.guardService" -}}
{{ include "descheduler.fullname" . | trunc 55 | trimSuffix "-" }}-guard
{{- end }}

{{/* The names in the certificate, as a JSON list. */}}
{{- define "descheduler.webhookHosts" -}}
{{- $domain := print "." (include "descheduler.namespace" .) ".svc" -}}
{{- $hosts := list (print (include "descheduler.webhookService" .) $domain) -}}
{{- if include "descheduler.guards" . }}{{ $hosts = append $hosts (print (include "descheduler.guardService" .) $domain) }}{{ end -}}
{{ toJson $hosts }}
{{- end }}

{{- define "descheduler.usesCertManager" -}}
{{ if ((.Values.webhook).certManager).enabled }}true{{ end }}
{{- end }}

{{/* The two differ, so that Helm and cert-manager never meet in one Secret. */}}
{{- define "descheduler.webhookSecret" -}}
{{ include "descheduler.webhookService" . }}-{{ if include "descheduler.usesCertManager" . }}issued{{ else }}tls{{ end }}
{{- end }}

{{/*
Takes tls.crt as a Secret holds it, and is "true" unless that is valid now and for another year.
Helm cannot parse a certificate, so this finds its two UTCTime values in the DER. Dates from 2050 on have another form.
*/}}
{{- define "descheduler.needsRenewal" -}}
{{- $der := b64dec . | regexFind `(?s)CERTIFICATE-----.*?-----` | trimPrefix "CERTIFICATE" | replace "-" "" | nospace | b64dec -}}
{{- with regexFind `(\x17\x0d[0-9]{12}Z){2}` $der -}}
{{- $form := "060102150405" -}}
{{- $isEarly := lt (dateInZone $form now "UTC") (substr 2 14 .) -}}
{{- if or $isEarly (gt (dateInZone $form (dateModify "8760h" now) "UTC") (substr 17 29 .)) }}true{{ end -}}
{{- end -}}
{{- end }}

{{/*
The Secret's data: what is installed if that will do, or else a new pair. `helm template` cannot look, and makes a new one each time.
It is kept in .Values, since the Secret, the webhook and the pod's checksum must all see the same pair.
*/}}
{{- define "descheduler.certificate" -}}
{{- if not (hasKey .Values "renderedCertificate") -}}
{{- $secret := lookup "v1" "Secret" (include "descheduler.namespace" .) (include "descheduler.webhookSecret" .) -}}
{{- $data := $secret.data | default dict -}}
{{- $hosts := include "descheduler.webhookHosts" . -}}
{{- $lacksGuard := and (include "descheduler.guards" .) (ne (dig "metadata" "annotations" "descheduler.alpha.kubernetes.io/hosts" "" $secret) $hosts) -}}
{{- $isMissing := not (and (get $data "tls.crt") (get $data "tls.key")) -}}
{{- if or $isMissing $lacksGuard (include "descheduler.needsRenewal" (get $data "tls.crt")) -}}
{{- $made := genSelfSignedCert "descheduler" nil (fromJsonArray $hosts) 3650 -}}
{{- $data = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) -}}
{{- end -}}
{{- $_ := set .Values "renderedCertificate" (pick $data "tls.crt" "tls.key") -}}
{{- end -}}
{{ toYaml .Values.renderedCertificate }}
{{- end }}
