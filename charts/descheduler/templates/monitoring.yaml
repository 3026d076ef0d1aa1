{{- /* Takes a counter and a span. increase() alone would miss the count that a series is born with. */}}
{{- define "descheduler.rise" -}}
{{- $counter := first . }}{{ $span := last . -}}
({{ $counter }} unless last_over_time({{ $counter }}[1d] offset {{ $span }})) or increase({{ $counter }}[{{ $span }}])
{{- end }}

{{- $service := .Values.service | default dict }}
{{- $monitor := .Values.serviceMonitor | default dict }}
{{- if eq .Values.kind "Deployment" }}
{{- if or $service.enabled $monitor.enabled }}
---
apiVersion: v1
kind: Service
{{ include "descheduler.metadata" (dict "root" .) }}
spec:
  type: ClusterIP
  clusterIP: None
  {{- range $key := list "ipFamilyPolicy" "ipFamilies" }}
  {{- with get $service $key }}
  {{- dict $key . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  selector: {{- include "descheduler.selector" . | nindent 4 }}
  ports:
    - { name: http-metrics, port: 10258, targetPort: {{ include "descheduler.port" . }}, protocol: TCP }
{{- end }}

{{- if $monitor.enabled }}
---
apiVersion: {{ $monitor.apiVersion | default "monitoring.coreos.com/v1" }}
kind: ServiceMonitor
{{ include "descheduler.metadata" (dict "root" . "suffix" "-servicemonitor" "namespace" ($monitor.namespace | default .Release.Namespace) "labels" $monitor.additionalLabels) }}
spec:
  jobLabel: jobLabel
  namespaceSelector:
    matchNames: [{{ include "descheduler.namespace" . | quote }}]
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      scheme: https
      honorLabels: {{ dig "honorLabels" true $monitor }}
      {{- with $monitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      tlsConfig:
        insecureSkipVerify: {{ $monitor.insecureSkipVerify | default false }}
        {{- with $monitor.serverName }}
        serverName: {{ quote . }}
        {{- end }}
      {{- range $key := list "metricRelabelings" "relabelings" }}
      {{- with get $monitor $key }}
      {{- tpl (dict $key . | toYaml) $ | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- end }}

{{- if or (eq .Values.kind "Deployment") (.Values.pushgateway).url }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "descheduler.metadata" (dict "root" $ "labels" .additionalLabels) }}
spec:
  groups:
    - name: descheduler
      rules:
        - alert: DeschedulerNotCycling
          expr: time() - max(descheduler_last_success_timestamp_seconds) > {{ .staleAfterSeconds | default 3600 | int64 }} or absent(descheduler_last_success_timestamp_seconds)
          for: 15m
          labels: { severity: warning }
          annotations: { summary: No descheduler cycle has succeeded lately. }
        - alert: DeschedulerStrandedPods
          expr: sum({{ include "descheduler.rise" (list `descheduler_outcomes_total{outcome="StayedPending"}` "30m") }}) > 0
          labels: { severity: warning }
          annotations: { summary: A replacement stayed Pending against the forecast. }
        - alert: DeschedulerReplacementFailed
          expr: sum by (cause) ({{ include "descheduler.rise" (list "descheduler_replacement_failures_total" "30m") }}) > 0
          labels: { severity: warning }
          annotations:
            summary: {{ quote "The replacement of a moved pod failed: {{ $labels.cause }}." }}
            description: Its workload may be down. `descheduler history` names it and the node.
        - alert: DeschedulerDrainUnprotected
          expr: sum by (end) ({{ include "descheduler.rise" (list `descheduler_guarded_evictions_total{end=~"Expired|Downtime"}` "30m") }}) > 0
          labels: { severity: warning }
          annotations:
            summary: {{ quote "The guard let an eviction through before a replacement served: {{ $labels.end }}." }}
            description: Its workload may be down. The Event EvictionHoldExpired or EvictionHoldDowntime on its owner says why.
        - alert: DeschedulerGuardUnavailable
          expr: max(descheduler_guard_unavailable) > 0{{ if include "descheduler.guards" $ }} or absent(descheduler_guard_unavailable){{ end }}
          for: 2m
          labels: { severity: warning }
          annotations:
            summary: The guard is on, but lets every eviction through.
            description: The descheduler is not running, or cannot watch the cluster. Its log says which permission or watch it lacks.
        {{- $start := "descheduler_certificate_not_before_timestamp_seconds" }}
        {{- $end := "descheduler_certificate_not_after_timestamp_seconds" }}
        - alert: DeschedulerCertificateInvalid
          expr: count by (file) ({{ $end }} < time() or {{ $start }} > time())
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: {{ quote "The certificate {{ $labels.file }} has expired, or is not yet valid." }}
            description: The API server skips the webhooks, so no drain is guarded. `helm upgrade` renews the chart's own certificate.
        - alert: DeschedulerCertificateExpiring
          expr: min by (file) (({{ $end }} - time() > 0) < clamp_max(({{ $end }} - {{ $start }}) / 10, 30 * 86400))
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: {{ quote "The certificate {{ $labels.file }} expires in {{ $value | humanizeDuration }}." }}
            description: No drain will be guarded then. `helm upgrade` renews the chart's own certificate; cert-manager should have renewed one of its own by now.
        - alert: DeschedulerForecastWrong
          expr: sum({{ include "descheduler.rise" (list `descheduler_outcomes_total{outcome="DidNotHelp"}` "6h") }}) > 3
          labels: { severity: info }
          annotations: { summary: Evictions are not helping. Check schedulerConfig and placement.scoringStrategy. }
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" $ "suffix" "-dashboard" "labels" .labels) }}
data:
  descheduler.json: | {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
