# New nodes stay empty until pods happen to be replaced. This moves load onto them.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNode: 5
profiles:
  - name: balance
    pluginConfig:
      - name: DefaultEvictor
        args:
          minPodAge: 10m # a pod that has just started is left to warm up
          podProtections:
            extraEnabled: [SingleReplicaPods]
      - name: RemovePodsViolatingTopologySpreadConstraint
      - name: RemoveDuplicates
      - name: LowNodeUtilization
        args:
          # Points below and above the cluster's mean, so that it works at any overall load.
          useDeviationThresholds: true
          thresholds: { cpu: 15, memory: 15 }
          targetThresholds: { cpu: 10, memory: 10 }
    plugins:
      balance:
        enabled: [RemovePodsViolatingTopologySpreadConstraint, RemoveDuplicates, LowNodeUtilization]
