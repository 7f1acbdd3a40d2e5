resources:
- '@type': type.googleapis.com/envoy.config.listener.v3.Listener
  name: egress
  address: {socketAddress: {address: 127.0.0.1, portValue: 10002}}
  listenerFilters:
  - typedConfig: {'@type': type.googleapis.com/envoy.extensions.filters.listener.tls_inspector.v3.TlsInspector}
  filterChains:
  - filterChainMatch: {transportProtocol: tls, serverNames: ['api{mesh=default}']}
    transportSocket:
      name: envoy.transport_sockets.tls
      typedConfig:
        '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
        requireClientCertificate: true
        commonTlsContext:
          tlsCertificateSdsSecretConfigs: [{name: identity, sdsConfig: {ads: {}}}]
          combinedValidationContext:
            defaultValidationContext:
              matchTypedSubjectAltNames: [{sanType: URI, matcher: {prefix: 'spiffe://default/'}}]
            validationContextSdsSecretConfig: {name: ca, sdsConfig: {ads: {}}}
    filters:
    - typedConfig:
        '@type': type.googleapis.com/envoy.extensions.filters.network.rbac.v3.RBAC
        statPrefix: api.
        rules:
          policies:
            web:
              permissions: [{any: true}]
              principals: [{authenticated: {principalName: {safeRegex: {regex: 'spiffe://.*/web'}}}}]
    - typedConfig:
        '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        statPrefix: api
        rds: {routeConfigName: api, configSource: {ads: {}}}
        httpFilters: [{typedConfig: {'@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]
        accessLog:
        - typedConfig:
            '@type': type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
            path: /dev/null
            logFormat: {jsonFormat: {path: '%REQ(:PATH)%', list: [1, true]}}
  - filterChainMatch: {destinationPort: 5432, prefixRanges: [{addressPrefix: 240.0.0.0, prefixLen: 8}]}
    filters:
    - typedConfig:
        '@type': type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
        statPrefix: db
        idleTimeout: 1.5s
        weightedClusters: {clusters: [{name: api, weight: 3}]}
- '@type': type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: api
  type: STRICT_DNS
  connectTimeout: 5s
  circuitBreakers: {thresholds: [{maxConnections: 1024}]}
  outlierDetection: {consecutive5xx: 3}
  healthChecks: [{timeout: 1s, interval: 2s, healthyThreshold: 1, unhealthyThreshold: 2, httpHealthCheck: {path: /}}]
  loadAssignment:
    clusterName: api
    endpoints: [{lbEndpoints: [{endpoint: {address: {socketAddress: {address: api.test, portValue: 443}}}}]}]
  transportSocket:
    name: envoy.transport_sockets.tls
    typedConfig: {'@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, sni: api.test}
- '@type': type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  clusterName: db
  endpoints:
  - priority: 1
    locality: {zone: east}
    lbEndpoints:
    - endpoint: {address: {socketAddress: {address: '::1', portValue: 5432}}}
      loadBalancingWeight: 2
      metadata: {filterMetadata: {envoy.lb: {version: v1}}}
- '@type': type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: api
  virtualHosts:
  - name: api
    domains: ['*.test']
    routes:
    - match: {prefix: /v1, headers: [{name: x-a, stringMatch: {exact: b}}]}
      route: {cluster: api, timeout: 15s, prefixRewrite: /, retryPolicy: {retryOn: '5xx,reset', numRetries: 2}}
      requestHeadersToAdd: [{header: {key: x-b, value: c}}]
    - {match: {path: /old}, redirect: {pathRedirect: /new}}
- '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: ca
  validationContext: {trustedCa: {inlineBytes: YWJj}}
