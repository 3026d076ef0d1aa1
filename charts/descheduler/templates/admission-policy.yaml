{{- /*
RBAC's `patch` on pods would allow changing an image. This leaves the account only the writes of a surge, of a directed
landing and of a traffic stop. Labels and annotations can be written through pods/status too, so every rule holds for both.
*/}}
{{- if include "descheduler.patched" . }}
{{- $everything := eq (toString (.Values.rbac).patchPods) "true" }}
{{- $patchesPods := has "pods" (include "descheduler.patched" . | fromYamlArray) }}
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
      expression: {{ include "descheduler.isOurRequest" . }}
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
    - name: {{ $age }}Mark
      expression: variables.{{ $age }}Annotations[?'descheduler.alpha.kubernetes.io/surge']
    - name: {{ $age }}Cost
      expression: variables.{{ $age }}Annotations[?'controller.kubernetes.io/pod-deletion-cost']
    - name: {{ $age }}Owners
      expression: {{ $pod }}.metadata.?ownerReferences.orValue([])
    - name: {{ $age }}Gates
      expression: {{ $pod }}.spec.?schedulingGates.orValue([])
    - name: {{ $age }}Ready
      expression: {{ $pod }}.status.?conditions.orValue([]).filter(each, each.type == 'Ready')
    - name: {{ $age }}OtherConditions
      expression: {{ $pod }}.status.?conditions.orValue([]).filter(each, each.type != 'Ready')
    {{- end }}
    # The surge annotation that the patch leaves, or else the one that it removes.
    - name: mark
      expression: variables.newMark.or(variables.oldMark).orValue('')
    # CEL cannot parse JSON, so each field is the list of the values that stand under its key.
    {{- range $field := list "hash" "replicaSet" "replicaSetUid" "deployment" "deploymentUid" "podUid" }}
    - name: marked{{ title $field }}
      expression: >-
        variables.mark.findAll('"{{ $field }}" *: *"[^"]*"').map(found, found.split('"')[3])
    {{- end }}
    # The references to the annotation's Deployment and ReplicaSet, and all others.
    {{- range $age := list "old" "new" }}
    - name: {{ $age }}Deployments
      expression: >-
        variables.{{ $age }}Owners.filter(owner, owner.apiVersion == 'apps/v1' && owner.kind == 'Deployment'
        && [owner.name] == variables.markedDeployment && [owner.uid] == variables.markedDeploymentUid)
    - name: {{ $age }}ReplicaSets
      expression: >-
        variables.{{ $age }}Owners.filter(owner, owner.apiVersion == 'apps/v1' && owner.kind == 'ReplicaSet'
        && [owner.name] == variables.markedReplicaSet && [owner.uid] == variables.markedReplicaSetUid
        && owner.?controller.orValue(false))
    - name: {{ $age }}Others
      expression: >-
        variables.{{ $age }}Owners.filter(owner,
        !(owner in variables.{{ $age }}Deployments || owner in variables.{{ $age }}ReplicaSets))
    {{- end }}
    # A Deployment calls its ReplicaSet <name>-<hash>, and cuts its own name if that would pass 253 characters.
    - name: namesAgree
      expression: >-
        variables.markedReplicaSet.exists(replicaSet, variables.markedHash.exists(hash,
        variables.markedDeployment.exists(name, replicaSet == name + '-' + hash
        || (size(name) + size(hash) > 252 && size(hash) < 252
        && replicaSet == name.substring(0, 252 - size(hash)) + '-' + hash))))
    - name: markFits
      expression: >-
        variables.newHash.hasValue() && variables.markedHash == [variables.newHash.value()]
        && variables.markedPodUid.all(uid, uid == variables.oldMetadata.uid) && variables.newOthers == variables.oldOthers
    - name: releases
      expression: >-
        variables.newMark.hasValue() && variables.markFits && variables.namesAgree && variables.newHash == variables.oldHash
        && size(variables.oldReplicaSets) == 1 && size(variables.newReplicaSets) == 0 && size(variables.newDeployments) == 1
        && variables.newDeployments.all(owner, owner.?controller.orValue(false) && !owner.?blockOwnerDeletion.orValue(false))
    # A pod that 0.1.0 has released also gets its label back.
    - name: givesBack
      expression: >-
        !variables.newMark.hasValue() && variables.markFits
        && (!variables.oldHash.hasValue() || variables.oldHash == variables.newHash)
        && size(variables.oldDeployments + variables.oldReplicaSets) > 0
        && size(variables.newReplicaSets) == 1 && size(variables.newDeployments) == 0
  validations:
    {{- $free := dict
      "Metadata" (list "labels" "annotations" "ownerReferences" "generation" "managedFields" "resourceVersion")
      "Labels" (list "pod-template-hash")
      "Annotations" (list "descheduler.alpha.kubernetes.io/surge" "descheduler.alpha.kubernetes.io/nominated" "controller.kubernetes.io/pod-deletion-cost"
        "karpenter.sh/do-not-disrupt" "cluster-autoscaler.kubernetes.io/daemonset-pod")
      "Spec" (list "schedulingGates")
      "Status" (list "nominatedNodeName") }}
    {{- if not $patchesPods }}
    {{- $free = dict "Metadata" (list "generation" "managedFields" "resourceVersion") "Spec" list "Status" list }}
    {{- end }}
    {{- if or $everything (include "descheduler.stopsTraffic" .) }}
    {{- $_ := set $free "Status" (append $free.Status "conditions") }}
    {{- end }}
    {{- include "descheduler.onlyTheseKeys" (dict "kind" "pod" "free" $free) }}
    - message: of a pod's conditions, the descheduler may change only Ready, to announce a traffic stop, to make one and to end it
      reason: Forbidden
      expression: >-
        variables.newOtherConditions == variables.oldOtherConditions && (variables.newReady == variables.oldReady
        || (size(variables.oldReady) == 1 && size(variables.newReady) == 1 && (
        (variables.oldReady[0].status == 'True' && variables.newReady[0].status == 'False'
        && variables.newReady[0].?reason.orValue('') == 'TrafficStopped')
        || (variables.oldReady[0].status == 'True' && variables.newReady[0].status == 'True'
        && variables.newReady[0].?lastTransitionTime == variables.oldReady[0].?lastTransitionTime
        && variables.newReady[0].?reason.orValue(variables.oldReady[0].?reason.orValue('')).startsWith('TrafficStopIntendedAt'))
        || (variables.oldReady[0].?reason.orValue('') == 'TrafficStopped' && variables.newReady[0].status == 'True'
        && !variables.oldOtherConditions.exists(each, each.type == 'ContainersReady' && each.status == 'False')
        && object.spec.?readinessGates.orValue([]).all(gate,
        variables.oldOtherConditions.exists(each, each.type == gate.conditionType && each.status == 'True'))))))
    {{- if not (or $everything (include "descheduler.directs" .)) }}
    - message: without placement.direct, the descheduler may only withdraw a nomination that it has made
      reason: Forbidden
      expression: >-
        variables.newAnnotations[?'descheduler.alpha.kubernetes.io/nominated'].orValue('')
        in ['', variables.oldAnnotations[?'descheduler.alpha.kubernetes.io/nominated'].orValue('')]
        && (object.status.?nominatedNodeName == oldObject.status.?nominatedNodeName
        || (!has(object.status.nominatedNodeName) && 'descheduler.alpha.kubernetes.io/nominated' in variables.oldAnnotations))
    {{- end }}
    - message: >-
        the descheduler may change a pod's owners, its hash and its surge annotation only to hand it from its ReplicaSet to the
        Deployment that this is named after, and back
      reason: Forbidden
      expression: >-
        (variables.newOwners == variables.oldOwners && variables.newHash == variables.oldHash
        && variables.newMark == variables.oldMark) || variables.releases || variables.givesBack
    {{- range $key, $value := dict "karpenter.sh/do-not-disrupt" "^[0-9]{1,10}s$" "cluster-autoscaler.kubernetes.io/daemonset-pod" "^true$" }}
    - message: the descheduler may add {{ $key }} only with a release, and remove only what its release has added
      reason: Forbidden
      expression: >-
        [[variables.oldAnnotations[?'{{ $key }}'], variables.newAnnotations[?'{{ $key }}']]].all(each, each[0] == each[1]
        || (variables.mark.contains('"{{ $key }}":"' + each[1].or(each[0]).value() + '"') && (
        (!each[0].hasValue() && variables.releases && each[1].value().matches('{{ $value }}'))
        || (!each[1].hasValue() && variables.givesBack && each[0].value().matches('{{ $value }}')))))
    {{- end }}
    - message: the descheduler may only set the deletion cost -2147483629, and remove it again
      reason: Forbidden
      expression: >-
        variables.newCost == variables.oldCost || variables.newCost == optional.of('-2147483629')
        || (!variables.newCost.hasValue() && variables.oldCost == optional.of('-2147483629'))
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
