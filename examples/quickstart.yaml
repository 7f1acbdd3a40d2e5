# yaml-language-server: $schema=../schema/postern.schema.json
#
# Run it with:  postern run examples/quickstart.yaml
#
# Only what is declared here gets through. docs/resources.md describes every field.

# This one needs no internet: it leads to the proxy's own admin port, whose callers can stop
# the proxy. Remove it before others can reach --listen.
#   curl -x http://127.0.0.1:15001 http://hello.test/
type: externalService
metadata:
  name: hello
spec:
  hostname: hello.test
  port: 80
  protocol: http
  instances:
    - address: 127.0.0.1
      port: 15000
---
# The caller speaks plain HTTP. The proxy adds TLS, and verifies the origin's certificate.
#   curl -x http://127.0.0.1:15001 http://example.com/
type: externalService
metadata:
  name: example
spec:
  hostname: example.com
  port: 80
  protocol: http
  tls:
    enabled: true
  instances:
    - address: example.com
      port: 443
---
# A TCP client that knows nothing of proxies gets a port of its own.
#   ssh-keyscan -p 15022 127.0.0.1
type: externalService
metadata:
  name: github-ssh
spec:
  hostname: github.com
  port: 22
  protocol: tcp
  listen: 127.0.0.1:15022
