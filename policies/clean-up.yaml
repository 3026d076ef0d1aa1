# Clears away pods that do no work. It moves nothing.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: clean-up
    pluginConfig:
      - name: DefaultEvictor
        args:
          podProtections:
            defaultDisabled: [FailedBarePods, PodsWithLocalStorage]
      - name: RemoveFailedPods
        args:
          minPodLifetimeSeconds: 3600
          excludeOwnerKinds: [Job] # a Job's failed pods hold its logs
      - name: PodLifeTime
        args:
          maxPodLifeTimeSeconds: 3600
          states: [ContainerCreating, CreateContainerError] # stuck on their node; a new pod may do better
      - name: RemovePodsHavingTooManyRestarts
        args:
          podRestartThreshold: 50
          states: [CrashLoopBackOff]
    plugins:
      deschedule:
        enabled: [RemoveFailedPods, PodLifeTime, RemovePodsHavingTooManyRestarts]
