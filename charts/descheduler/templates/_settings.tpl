{{/* Settings that several templates need. A missing block counts as empty, for `helm upgrade --reuse-values`. */}}

{{/* With webhook.guard: true it has drains.guard: true, since the webhook would otherwise hold nothing. */}}
{{- define "descheduler.policy" -}}
{{- $given := .Values.deschedulerPolicy -}}
{{- $addsGuard := eq (toString (.Values.webhook).guard) "true" -}}
{{- if $given -}}
{{- if $addsGuard -}}
{{- $given = mergeOverwrite (deepCopy $given) (dict "drains" (dict "guard" true)) -}}
{{- end -}}
{{- $legacy := and (hasKey $given "strategies") (not (hasKey $given "profiles")) -}}
apiVersion: {{ $legacy | ternary "descheduler/v1alpha1" (.Values.deschedulerPolicyAPIVersion | default "descheduler/v1alpha2") }}
kind: DeschedulerPolicy
{{ tpl (omit $given "apiVersion" "kind" | toYaml) . }}
{{- else -}}
{{ .Files.Get "files/default-policy.yaml" | trim }}
{{- if $addsGuard }}
drains:
  guard: true
{{- end }}
{{- end }}
{{- end }}

{{- define "descheduler.schedulerConfig" -}}
{{- if kindIs "string" .Values.schedulerConfig -}}
{{ .Values.schedulerConfig }}
{{- else if .Values.schedulerConfig -}}
{{ dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" | merge (deepCopy .Values.schedulerConfig) | toYaml }}
{{- end }}
{{- end }}

{{- define "descheduler.keepsState" -}}
{{ if .Values.state | default dict | dig "enabled" true }}true{{ end }}
{{- end }}

{{/* The Lease as namespace/name, when there is an election. The misspelt key is the Go chart's, and wins there too. */}}
{{- define "descheduler.lease" -}}
{{- with .Values.leaderElection }}
{{- if and .enabled (eq $.Values.kind "Deployment") -}}
{{ coalesce .resourceNamescape .resourceNamespace "kube-system" }}/{{ .resourceName | default "descheduler" }}
{{- end }}
{{- end }}
{{- end }}

{{/* Whether the guard is installed: as webhook.guard says, or else as the policy's drains.guard does. */}}
{{- define "descheduler.guards" -}}
{{- $drains := (include "descheduler.policy" . | fromYaml).drains -}}
{{- $wanted := (.Values.webhook).guard -}}
{{- if not (kindIs "bool" $wanted) -}}
{{- $wanted = and (kindIs "map" $drains) (eq ($drains.guard | toString | lower) "true") -}}
{{- end -}}
{{ if and $wanted (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{/* Takes root and key, and gives the value that the policy states under pacing, or nothing. */}}
{{- define "descheduler.pacing" -}}
{{- $pacing := (include "descheduler.policy" .root | fromYaml).pacing -}}
{{- if kindIs "map" $pacing -}}
{{ if not (kindIs "invalid" (get $pacing .key)) }}{{ get $pacing .key }}{{ end }}
{{- end }}
{{- end }}

{{/* Every policy surges and stops traffic, unless it says otherwise. So does one that the chart cannot see. */}}
{{- define "descheduler.surges" -}}
{{- $never := eq (include "descheduler.pacing" (dict "root" . "key" "surge") | trim | lower) "never" -}}
{{ if or (include "descheduler.guards" .) (not (or $never .Values.dryRun)) }}true{{ end }}
{{- end }}

{{- define "descheduler.stopsTraffic" -}}
{{- $grace := include "descheduler.pacing" (dict "root" . "key" "trafficGrace") -}}
{{ if and (or (not $grace) (regexMatch "[1-9]" $grace)) (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{/* Whether the webhook is installed: as webhook.enabled says, or else as the policy's placement.direct does. */}}
{{- define "descheduler.directs" -}}
{{- $placement := (include "descheduler.policy" . | fromYaml).placement -}}
{{- $wanted := (.Values.webhook).enabled -}}
{{- if not (kindIs "bool" $wanted) -}}
{{- $wanted = and (kindIs "map" $placement) (eq ($placement.direct | toString | lower) "true") -}}
{{- end -}}
{{ if and $wanted (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{- define "descheduler.hasWebhook" -}}
{{ or (include "descheduler.directs" .) (include "descheduler.guards" .) }}
{{- end }}

{{/* The usual EKS security groups let the API server reach 9443, and not 10258. */}}
{{- define "descheduler.usualPort" -}}
{{ if include "descheduler.guards" . }}9443{{ else }}10258{{ end }}
{{- end }}

{{- define "descheduler.port" -}}
{{ .Values.cmdOptions | default dict | dig "secure-port" (include "descheduler.usualPort" .) | int }}
{{- end }}

{{/* Takes the namespaces to leave out. AKS adds the last two expressions if they are missing, and then owns the field. */}}
{{- define "descheduler.namespaceSelector" -}}
matchExpressions:
  - { key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }} }
  - { key: control-plane, operator: NotIn, values: ["true"] }
  - { key: kubernetes.azure.com/managedby, operator: NotIn, values: [aks] }
{{- end }}
