# Empties quiet nodes for an autoscaler to remove, and makes room for Pending pods before one is added.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
placement:
  steer: true # the default scheduler prefers the very nodes being emptied; needs patch on nodes
profiles:
  - name: pack
    pluginConfig:
      - name: MakeRoomForPendingPods
        args: { minPendingSeconds: 60 }
      - name: ConsolidateNodes
        args:
          thresholds: { cpu: 40, memory: 40 }
          targetThresholds: { cpu: 85, memory: 85 }
          maxNodesPerCycle: 2
          minNodes: 3
          maxBlastRadius: 40 # no node ends up with more than 40% of all requests
    plugins:
      balance:
        enabled: [MakeRoomForPendingPods, ConsolidateNodes]
