{{- /*
RBAC's `patch` on pods would allow changing an image. This leaves the account only the writes of a surge and of a
directed landing. Labels and annotations can be written through pods/status too, so every rule holds for both.
Each part is compared key by key, so a field that a later Kubernetes adds is refused as well.
*/}}
{{- if include "descheduler.patched" . }}
{{- $user := printf "system:serviceaccount:%s:%s" (include "descheduler.namespace" .) (include "descheduler.account" .) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "descheduler.metadata" (dict "root" . "namespace" "-") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status] }
  matchConditions:
    - name: the-descheduler
      expression: {{ printf "request.userInfo.username == %q" $user | squote }}
  variables:
    {{- range $age, $pod := dict "old" "oldObject" "new" "object" }}
    - name: {{ $age }}Metadata
      expression: dyn({{ $pod }}.metadata)
    - name: {{ $age }}Spec
      expression: dyn({{ $pod }}.spec)
    - name: {{ $age }}Status
      expression: dyn({{ $pod }}.status)
    - name: {{ $age }}Labels
      expression: {{ $pod }}.metadata.?labels.orValue({})
    - name: {{ $age }}Annotations
      expression: {{ $pod }}.metadata.?annotations.orValue({})
    - name: {{ $age }}Hash
      expression: variables.{{ $age }}Labels[?'pod-template-hash']
    - name: {{ $age }}RecordedHashes
      expression: >-
        variables.{{ $age }}Annotations[?'descheduler.alpha.kubernetes.io/surge'].orValue('')
        .findAll('"hash":"[^"]*"').map(found, found.split('"')[3])
    - name: {{ $age }}Cost
      expression: variables.{{ $age }}Annotations[?'controller.kubernetes.io/pod-deletion-cost']
    - name: {{ $age }}Owners
      expression: {{ $pod }}.metadata.?ownerReferences.orValue([])
    - name: {{ $age }}Deployments
      expression: >-
        variables.{{ $age }}Owners.filter(owner, owner.apiVersion == 'apps/v1' && owner.kind == 'Deployment'
        && !owner.?controller.orValue(false) && !owner.?blockOwnerDeletion.orValue(false))
    - name: {{ $age }}Gates
      expression: {{ $pod }}.spec.?schedulingGates.orValue([])
    {{- end }}
  validations:
    {{- $free := dict
      "Metadata" (list "labels" "annotations" "ownerReferences" "generation" "managedFields" "resourceVersion")
      "Labels" (list "pod-template-hash")
      "Annotations" (list "descheduler.alpha.kubernetes.io/surge" "descheduler.alpha.kubernetes.io/nominated" "controller.kubernetes.io/pod-deletion-cost")
      "Spec" (list "schedulingGates")
      "Status" (list "nominatedNodeName") }}
    {{- range $part, $keys := $free }}
    - message: in a pod's {{ lower $part }}, the descheduler may change only {{ join ", " $keys }}
      reason: Forbidden
      expression: >-
        [variables.old{{ $part }}, variables.new{{ $part }}].all(side, side.all(key,
        key in {{ toJson $keys }}
        || (key in variables.old{{ $part }} && key in variables.new{{ $part }}
        && variables.old{{ $part }}[key] == variables.new{{ $part }}[key])))
    {{- end }}
    - message: the descheduler may only remove pod-template-hash, or put back the value that its surge annotation recorded
      reason: Forbidden
      expression: >-
        !variables.newHash.hasValue() || variables.newHash == variables.oldHash
        || (!variables.oldHash.hasValue() && variables.newHash.value() in variables.oldRecordedHashes)
    - message: the descheduler's surge annotation may record only the pod's own pod-template-hash
      reason: Forbidden
      expression: >-
        variables.newRecordedHashes.all(hash, hash in variables.oldRecordedHashes || optional.of(hash) == variables.oldHash)
    - message: the descheduler may only set the deletion cost -2147483629, and remove it again
      reason: Forbidden
      expression: >-
        variables.newCost == variables.oldCost || variables.newCost == optional.of('-2147483629')
        || (!variables.newCost.hasValue() && variables.oldCost == optional.of('-2147483629'))
    - message: the descheduler may change no owner reference but a non-controller one to a Deployment
      reason: Forbidden
      expression: >-
        variables.oldOwners.filter(owner, !(owner in variables.oldDeployments))
        == variables.newOwners.filter(owner, !(owner in variables.newDeployments))
    - message: the descheduler may add only one owner reference, and only to a Deployment's pod
      reason: Forbidden
      expression: >-
        variables.newDeployments.all(owner, owner in variables.oldDeployments)
        || (size(variables.newDeployments) == 1 && (variables.oldHash.hasValue() || size(variables.oldRecordedHashes) > 0))
    - message: the descheduler may lift only its own scheduling gate
      reason: Forbidden
      expression: >-
        variables.newGates == variables.oldGates
        || variables.newGates == variables.oldGates.filter(gate, gate.name != 'descheduler.alpha.kubernetes.io/landing')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "descheduler.metadata" (dict "root" . "namespace" "-") }}
spec:
  policyName: {{ include "descheduler.fullname" . | quote }}
  validationActions: [Deny]
{{- end }}
