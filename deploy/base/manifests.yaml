# Generated from charts/descheduler by `make manifests`.
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler
  namespace: kube-system
---
apiVersion: v1
data:
  policy.yaml: |
    # What the Helm chart runs unless it is given a policy: mend broken placement rules, then even out the load.
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
    pacing:
      surge: WhenNeeded # an only replica serves on until its replacement is available
    profiles:
      - name: default
        pluginConfig:
          - name: DefaultEvictor
            args:
              podProtections:
                defaultDisabled: [PodsWithLocalStorage] # what an emptyDir holds is lost with its pod
                extraEnabled: [PodsWithPVC]
          - name: RemovePodsHavingTooManyRestarts
            args: { podRestartThreshold: 100, includingInitContainers: true }
          - name: RemovePodsViolatingNodeTaints
          - name: RemovePodsViolatingNodeAffinity
            args:
              nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]
          - name: RemovePodsViolatingInterPodAntiAffinity
          - name: RemoveDuplicates
          - name: RemovePodsViolatingTopologySpreadConstraint
          - name: LowNodeUtilization
            args:
              # While some node is under all of thresholds, pods leave the nodes that are over any target.
              thresholds: { cpu: 20, memory: 20, pods: 20 }
              targetThresholds: { cpu: 50, memory: 50, pods: 50 }
        plugins:
          deschedule:
            enabled:
              - RemovePodsHavingTooManyRestarts
              - RemovePodsViolatingNodeTaints
              - RemovePodsViolatingNodeAffinity
              - RemovePodsViolatingInterPodAntiAffinity
          balance:
            enabled:
              - RemoveDuplicates
              - RemovePodsViolatingTopologySpreadConstraint
              - LowNodeUtilization
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler
  namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler-state
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler
rules:
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
- apiGroups:
  - ''
  resources:
  - namespaces
  - services
  - replicationcontrollers
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - resourcequotas
  - events
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - list
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
- apiGroups:
  - storage.k8s.io
  resources:
  - storageclasses
  - csinodes
  - csidrivers
  - volumeattachments
  verbs:
  - list
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - list
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceslices
  - deviceclasses
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - pods/eviction
  verbs:
  - create
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: descheduler
subjects:
- kind: ServiceAccount
  name: descheduler
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler-state
  namespace: kube-system
rules:
- apiGroups:
  - ''
  resourceNames:
  - descheduler-state
  resources:
  - configmaps
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler-state
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: descheduler-state
subjects:
- kind: ServiceAccount
  name: descheduler
  namespace: kube-system
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == "system:serviceaccount:kube-system:descheduler"
    name: the-descheduler
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      - pods/status
  validations:
  - expression: '[variables.oldAnnotations, variables.newAnnotations].all(side, side.all(key,
      key in ["descheduler.alpha.kubernetes.io/surge","descheduler.alpha.kubernetes.io/nominated","controller.kubernetes.io/pod-deletion-cost"]
      || (key in variables.oldAnnotations && key in variables.newAnnotations && variables.oldAnnotations[key]
      == variables.newAnnotations[key])))'
    message: in a pod's annotations, the descheduler may change only descheduler.alpha.kubernetes.io/surge,
      descheduler.alpha.kubernetes.io/nominated, controller.kubernetes.io/pod-deletion-cost
    reason: Forbidden
  - expression: '[variables.oldLabels, variables.newLabels].all(side, side.all(key,
      key in ["pod-template-hash"] || (key in variables.oldLabels && key in variables.newLabels
      && variables.oldLabels[key] == variables.newLabels[key])))'
    message: in a pod's labels, the descheduler may change only pod-template-hash
    reason: Forbidden
  - expression: '[variables.oldMetadata, variables.newMetadata].all(side, side.all(key,
      key in ["labels","annotations","ownerReferences","generation","managedFields","resourceVersion"]
      || (key in variables.oldMetadata && key in variables.newMetadata && variables.oldMetadata[key]
      == variables.newMetadata[key])))'
    message: in a pod's metadata, the descheduler may change only labels, annotations,
      ownerReferences, generation, managedFields, resourceVersion
    reason: Forbidden
  - expression: '[variables.oldSpec, variables.newSpec].all(side, side.all(key, key
      in ["schedulingGates"] || (key in variables.oldSpec && key in variables.newSpec
      && variables.oldSpec[key] == variables.newSpec[key])))'
    message: in a pod's spec, the descheduler may change only schedulingGates
    reason: Forbidden
  - expression: '[variables.oldStatus, variables.newStatus].all(side, side.all(key,
      key in ["nominatedNodeName"] || (key in variables.oldStatus && key in variables.newStatus
      && variables.oldStatus[key] == variables.newStatus[key])))'
    message: in a pod's status, the descheduler may change only nominatedNodeName
    reason: Forbidden
  - expression: '!variables.newHash.hasValue() || variables.newHash == variables.oldHash
      || (!variables.oldHash.hasValue() && variables.newHash.value() in variables.oldRecordedHashes)'
    message: the descheduler may only remove pod-template-hash, or put back the value
      that its surge annotation recorded
    reason: Forbidden
  - expression: variables.newRecordedHashes.all(hash, hash in variables.oldRecordedHashes
      || optional.of(hash) == variables.oldHash)
    message: the descheduler's surge annotation may record only the pod's own pod-template-hash
    reason: Forbidden
  - expression: variables.newCost == variables.oldCost || variables.newCost == optional.of('-2147483629')
      || (!variables.newCost.hasValue() && variables.oldCost == optional.of('-2147483629'))
    message: the descheduler may only set the deletion cost -2147483629, and remove
      it again
    reason: Forbidden
  - expression: variables.oldOwners.filter(owner, !(owner in variables.oldDeployments))
      == variables.newOwners.filter(owner, !(owner in variables.newDeployments))
    message: the descheduler may change no owner reference but a non-controller one
      to a Deployment
    reason: Forbidden
  - expression: variables.newDeployments.all(owner, owner in variables.oldDeployments)
      || (size(variables.newDeployments) == 1 && (variables.oldHash.hasValue() ||
      size(variables.oldRecordedHashes) > 0))
    message: the descheduler may add only one owner reference, and only to a Deployment's
      pod
    reason: Forbidden
  - expression: variables.newGates == variables.oldGates || variables.newGates ==
      variables.oldGates.filter(gate, gate.name != 'descheduler.alpha.kubernetes.io/landing')
    message: the descheduler may lift only its own scheduling gate
    reason: Forbidden
  variables:
  - expression: dyn(object.metadata)
    name: newMetadata
  - expression: dyn(object.spec)
    name: newSpec
  - expression: dyn(object.status)
    name: newStatus
  - expression: object.metadata.?labels.orValue({})
    name: newLabels
  - expression: object.metadata.?annotations.orValue({})
    name: newAnnotations
  - expression: variables.newLabels[?'pod-template-hash']
    name: newHash
  - expression: variables.newAnnotations[?'descheduler.alpha.kubernetes.io/surge'].orValue('')
      .findAll('"hash":"[^"]*"').map(found, found.split('"')[3])
    name: newRecordedHashes
  - expression: variables.newAnnotations[?'controller.kubernetes.io/pod-deletion-cost']
    name: newCost
  - expression: object.metadata.?ownerReferences.orValue([])
    name: newOwners
  - expression: variables.newOwners.filter(owner, owner.apiVersion == 'apps/v1' &&
      owner.kind == 'Deployment' && !owner.?controller.orValue(false) && !owner.?blockOwnerDeletion.orValue(false))
    name: newDeployments
  - expression: object.spec.?schedulingGates.orValue([])
    name: newGates
  - expression: dyn(oldObject.metadata)
    name: oldMetadata
  - expression: dyn(oldObject.spec)
    name: oldSpec
  - expression: dyn(oldObject.status)
    name: oldStatus
  - expression: oldObject.metadata.?labels.orValue({})
    name: oldLabels
  - expression: oldObject.metadata.?annotations.orValue({})
    name: oldAnnotations
  - expression: variables.oldLabels[?'pod-template-hash']
    name: oldHash
  - expression: variables.oldAnnotations[?'descheduler.alpha.kubernetes.io/surge'].orValue('')
      .findAll('"hash":"[^"]*"').map(found, found.split('"')[3])
    name: oldRecordedHashes
  - expression: variables.oldAnnotations[?'controller.kubernetes.io/pod-deletion-cost']
    name: oldCost
  - expression: oldObject.metadata.?ownerReferences.orValue([])
    name: oldOwners
  - expression: variables.oldOwners.filter(owner, owner.apiVersion == 'apps/v1' &&
      owner.kind == 'Deployment' && !owner.?controller.orValue(false) && !owner.?blockOwnerDeletion.orValue(false))
    name: oldDeployments
  - expression: oldObject.spec.?schedulingGates.orValue([])
    name: oldGates
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/instance: descheduler
    app.kubernetes.io/name: descheduler
    app.kubernetes.io/version: 0.1.0
  name: descheduler
spec:
  policyName: descheduler
  validationActions:
  - Deny
