apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, manifests.yaml]
images:
  - name: localhost/descheduler
    newName: localhost/descheduler # the repository that you pushed to
