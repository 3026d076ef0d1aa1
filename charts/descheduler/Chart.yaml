apiVersion: v2
name: descheduler
description: Evicts a pod only when it can say where the replacement will go and why that is better
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [descheduler, scheduling]
