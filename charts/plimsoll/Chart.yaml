apiVersion: v2
name: plimsoll
description: NUMA topology and safe node overcommit for stock Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [numa, overcommit, topology]
