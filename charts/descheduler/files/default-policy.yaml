# What the Helm chart runs unless it is given a policy: mend broken placement rules, then even out the load.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
pacing:
  surge: WhenNeeded # an only replica serves on until its replacement is available
  allowDowntime: HardRules # no service goes down for balance
  allowLostWork: HardRules # no running Job is stopped for balance
  trafficGrace: 3s # a pod leaves its Services this long before it is evicted
  minReadySeconds: 10 # a replacement must stay Ready this long before it counts
profiles:
  - name: default
    pluginConfig:
      - name: DefaultEvictor
        args:
          podProtections:
            defaultDisabled: [PodsWithLocalStorage] # an emptyDir keeps its pod only if no other has its data
            extraEnabled: [PodsWithHostPath, PodsWithPVC] # pods with lasting data stay
      - name: RemovePodsHavingTooManyRestarts
        args: { podRestartThreshold: 100, includingInitContainers: true }
      - name: RemovePodsViolatingNodeTaints
        args: { ignoreStartupTaints: true } # an agent that restarts is no reason to drain its node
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
