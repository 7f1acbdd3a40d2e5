type: externalService
metadata: {name: payments, namespace: shop}
spec:
  hostnames: [pay.test, "*.pay.test"]
  ports: [80, "8080"]
  protocol: HTTP
  timeouts: {connect: 1.5s, idle: 1h30m}
  retries: {count: 2, statuses: [503]}
  rateLimit: {requests: 10, burst: 20}
  callers: {addresses: [10.8.0.0/16], spiffeIds: ['spiffe://prod/ns/shop/*']}
  tls: &tls
    enabled: true
    caCert:
      inlineString: |
        not a certificate
  instances:
    - {address: _https._tcp.pay.test, priority: 1}
    - address: east.pay.test  # a comment
      port: 443
      tls: {<<: *tls, serverName: "p\u0061y.test"}
...
---
type: denyList
metadata: {name: blocked}
spec: {addresses: ['2001:db8::/32']}
