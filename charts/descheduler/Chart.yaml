apiVersion: v2
name: descheduler
description: Evicts a pod only when it can say where the replacement will go and why that is better
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [descheduler, scheduling]
