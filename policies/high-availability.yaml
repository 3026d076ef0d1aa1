# After an outage replicas sit together. This parts them again, one pod of a workload at a time.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
pacing:
  maxUnavailablePerWorkload: 1
profiles:
  - name: high-availability
    pluginConfig:
      - name: DefaultEvictor
        args:
          podProtections:
            extraEnabled: [SingleReplicaPods] # moving an only replica is an outage
      - name: RemovePodsViolatingInterPodAntiAffinity
        args: { includePreferred: true }
      - name: RemovePodsViolatingTopologySpreadConstraint
        args:
          constraints: [DoNotSchedule, ScheduleAnyway]
      - name: RemoveDuplicates
    plugins:
      deschedule:
        enabled: [RemovePodsViolatingInterPodAntiAffinity]
      balance:
        enabled: [RemovePodsViolatingTopologySpreadConstraint, RemoveDuplicates]
