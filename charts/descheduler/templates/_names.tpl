{{/* Names and selector labels equal the Go chart's, so that `helm upgrade` from it keeps every object. */}}

{{- define "descheduler.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "descheduler.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) -}}
{{ .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* The controller adds 11 characters to name each Job, so the API server refuses more than 52. */}}
{{- define "descheduler.cronJobName" -}}
{{ regexReplaceAll "[-.]+$" (include "descheduler.fullname" . | trunc 52) "" }}
{{- end }}

{{- define "descheduler.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "descheduler.account" -}}
{{- $account := .Values.serviceAccount | default dict -}}
{{ $account.name | default ($account.create | not | ternary "default" (include "descheduler.fullname" .)) }}
{{- end }}

{{- define "descheduler.selector" -}}
app.kubernetes.io/name: {{ include "descheduler.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes root, and optionally suffix, namespace ("-" for none), labels and annotations. */}}
{{- define "descheduler.metadata" -}}
{{- $root := .root -}}
{{- $release := dict "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_") "app.kubernetes.io/version" $root.Chart.AppVersion "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $labels := merge (include "descheduler.selector" $root | fromYaml) (.labels | default dict) ($root.Values.commonLabels | default dict) $release -}}
metadata:
  name: {{ .name | default (print (include "descheduler.fullname" $root) (.suffix | default "")) | quote }}
  {{- if ne (.namespace | default "") "-" }}
  namespace: {{ .namespace | default (include "descheduler.namespace" $root) | quote }}
  {{- end }}
  labels: {{- toYaml $labels | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
