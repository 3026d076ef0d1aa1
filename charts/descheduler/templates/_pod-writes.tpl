{{/* Which of pods and pods/status the role may patch, as a YAML list. None without the admission policy's API. */}}
{{- define "descheduler.patched" -}}
{{- $asked := (.Values.rbac).patchPods -}}
{{- if or .Values.dryRun (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) -}}
{{- else if kindIs "bool" $asked -}}
{{ if $asked }}[pods, pods/status]{{ end }}
{{- else if (.Values.rbac).create -}}
{{- $resources := include "descheduler.patchedBefore" . | fromYamlArray -}}
{{- if include "descheduler.surges" . }}{{ $resources = append $resources "pods" }}{{ end -}}
{{- if include "descheduler.directs" . }}{{ $resources = concat $resources (list "pods" "pods/status") }}{{ end -}}
{{ with $resources }}{{ uniq . | sortAlpha | toJson }}{{ end }}
{{- end }}
{{- end }}

{{/* What the installed role may patch. It stays, since a pod may still be released or gated when the policy changes. */}}
{{- define "descheduler.patchedBefore" -}}
{{- $role := lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (include "descheduler.fullname" .) -}}
{{- $found := list -}}
{{- range $rule := $role.rules -}}
{{- range $resource := list "pods" "pods/status" -}}
{{- if and (has "patch" $rule.verbs) (has $resource $rule.resources) }}{{ $found = append $found $resource }}{{ end -}}
{{- end -}}
{{- end -}}
{{ toJson $found }}
{{- end }}
