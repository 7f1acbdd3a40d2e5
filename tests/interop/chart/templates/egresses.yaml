{{- if not .Values.withoutEgress }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: zone-egress, namespace: {{ .Release.Namespace }}}
spec:
  replicas: 3
  selector:
    matchLabels: {app: zone-egress}
  template:
    metadata:
      annotations: {kuma.io/egress: enabled, commit: "1e3", paged: "y"}
      labels: {app: zone-egress}
    spec:
      containers:
        - {name: log-shipper, image: shipper}
        - name: {{ .Values.container | default "egress" }}
          image: kuma-dp
          env:
            - {name: KUMA_DATAPLANE_RUNTIME_BINARY_PATH, value: /usr/bin/envoy}
            - {name: KUMA_DATAPLANE_PROXY_TYPE, value: egress}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mesh-egress, namespace: {{ .Release.Namespace }}}
spec:
  selector:
    matchLabels: {app: mesh-egress}
  template:
    metadata:
      annotations: {kuma.io/container-patches: limits}
      labels: {app: mesh-egress, k8s.kuma.io/zone-proxy-type: egress}
    spec:
      containers:
        - {name: pause, image: pause}
{{- end }}
