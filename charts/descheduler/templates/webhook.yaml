{{- if and (include "descheduler.hasWebhook" .) (has .Values.kind (list "CronJob" "Deployment")) }}
{{- $service := include "descheduler.webhookService" . }}
{{- $namespace := include "descheduler.namespace" . }}
{{- $annotations := dict }}
{{- if eq (include "descheduler.port" .) "0" }}
{{- fail "placement.direct and drains.guard need a webhook, which cmdOptions.secure-port: 0 turns off" }}
{{- end }}
{{- if include "descheduler.usesCertManager" . }}
{{- $annotations = dict "cert-manager.io/inject-ca-from" (print $namespace "/" $service) }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
{{- $authority := print $service "-ca" }}
{{- $issuer = dict "kind" "Issuer" "name" $authority }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "descheduler.metadata" (dict "root" . "name" $service) }}
spec:
  selfSigned: {}
---
# The API server trusts this CA, and so both the old certificate and the renewed one, which reaches the pod only later.
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "descheduler.metadata" (dict "root" . "name" $authority) }}
spec:
  isCA: true
  secretName: {{ quote $authority }}
  commonName: descheduler-ca
  duration: 87600h
  # With the same key, what the CA has signed stays valid when the CA itself is renewed.
  privateKey: { rotationPolicy: Never }
  issuerRef: { kind: Issuer, name: {{ quote $service }} }
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "descheduler.metadata" (dict "root" . "name" $authority) }}
spec:
  ca: { secretName: {{ quote $authority }} }
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "descheduler.metadata" (dict "root" . "name" $service) }}
spec:
  secretName: {{ include "descheduler.webhookSecret" . | quote }}
  commonName: descheduler
  dnsNames: {{ include "descheduler.webhookHosts" . }}
  issuerRef: {{- toYaml $issuer | nindent 4 }}
{{- else }}
---
apiVersion: v1
kind: Secret
{{ include "descheduler.metadata" (dict "root" . "name" (include "descheduler.webhookSecret" .) "annotations" (dict "descheduler.alpha.kubernetes.io/hosts" (include "descheduler.webhookHosts" .))) }}
type: kubernetes.io/tls
data: {{- include "descheduler.certificate" . | nindent 2 }}
{{- end }}
{{- if include "descheduler.directs" . }}
---
apiVersion: v1
kind: Service
{{ include "descheduler.metadata" (dict "root" . "name" $service) }}
spec:
  # A run's first eviction can come before the kubelet has reported its pod as Ready.
  publishNotReadyAddresses: true
  selector: {{- include "descheduler.selector" . | nindent 4 }}
  ports:
    - { name: https-webhook, port: 443, targetPort: {{ include "descheduler.port" . }}, protocol: TCP }
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "descheduler.metadata" (dict "root" . "namespace" "-" "annotations" $annotations) }}
webhooks:
  - name: landing.descheduler.alpha.kubernetes.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: {{ (.Values.webhook).timeoutSeconds | default 1 | int }}
    clientConfig:
      service: { namespace: {{ quote $namespace }}, name: {{ quote $service }}, path: /gate, port: 443 }
      {{- if not (include "descheduler.usesCertManager" .) }}
      caBundle: {{ get (include "descheduler.certificate" . | fromYaml) "tls.crt" }}
      {{- end }}
    rules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced }
    namespaceSelector: {{- include "descheduler.namespaceSelector" (list "kube-system" "kube-node-lease") | nindent 6 }}
    objectSelector:
      matchExpressions:
        - { key: app.kubernetes.io/name, operator: NotIn, values: [{{ include "descheduler.name" . | quote }}] }
    # The API server need not call for a pod that can be no replacement of ours.
    matchConditions:
      - name: is-unbound
        expression: object.spec.?nodeName.orValue('') == ''
      - name: has-a-controller
        expression: >-
          object.metadata.?ownerReferences.orValue([])
          .exists(owner, owner.?controller.orValue(false) && owner.kind != 'DaemonSet')
{{- end }}
{{- end }}
