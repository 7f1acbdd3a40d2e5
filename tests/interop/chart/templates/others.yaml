apiVersion: apps/v1
kind: Deployment
metadata: {name: zone-ingress}
spec:
  template:
    metadata:
      annotations: {kuma.io/ingress: enabled}
    spec:
      containers:
        - {name: ingress, image: kuma-dp}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mesh-ingress}
spec:
  template:
    metadata:
      annotations:
      labels: {k8s.kuma.io/zone-proxy-type: ingress}
---
apiVersion: v1
kind: Service
metadata:
  name: mesh-egress
  labels: {k8s.kuma.io/zone-proxy-type: egress}
---
# Nothing but a comment.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: notes}
data:
  quoted: |
    ---
    kind: Deployment
    spec: {template: {metadata: {annotations: {kuma.io/egress: enabled}}}}
