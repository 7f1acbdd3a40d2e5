//! The stats that are kept, under Envoy's names.

use http::StatusCode;

use super::{
    grpc::GrpcStats,
    stats::{Counter, Gauge, Group, Histogram, Reading, group},
    statuses::{RetriedStatuses, Statuses},
};
use crate::net::{Cause, Failure};

group! {
    /// Under `listener.<name>`.
    ListenerStats {
        downstream_cx_total: Counter,
        downstream_cx_active: Gauge,
        downstream_cx_destroy: Counter,
        downstream_cx_length_ms: Histogram,
        downstream_cx_transport_socket_connect_timeout: Counter,
        downstream_cx_overflow: Counter,
        downstream_cx_overload_reject: Counter,
        downstream_global_cx_overflow: Counter,
        downstream_pre_cx_timeout: Counter,
        no_filter_chain_match: Counter,
        ssl_handshake as "ssl.handshake": Counter,
        ssl_session_reused as "ssl.session_reused": Counter,
        ssl_connection_error as "ssl.connection_error": Counter,
        ssl_fail_verify_error as "ssl.fail_verify_error": Counter,
        ssl_context_update_by_sds as "server_ssl_socket_factory.ssl_context_update_by_sds": Counter,
    }
}

group! {
    /// Under `postern.reload`.
    ReloadStats {
        successes: Counter,
        failures: Counter,
        files_held_back: Gauge,
        ports_unbound: Gauge,
        last_unix_time_seconds: Gauge,
    }
}

group! {
    /// Under `postern.kds`.
    KdsStats {
        connected: Gauge,
        updates_accepted: Counter,
        updates_rejected: Counter,
        resources_held_back: Gauge,
        store_failures: Counter,
    }
}

group! {
    /// Under `tcp.<name>`.
    TcpStats {
        downstream_cx_total: Counter,
        downstream_cx_no_route: Counter,
        downstream_cx_rx_bytes_total: Counter,
        downstream_cx_tx_bytes_total: Counter,
        idle_timeout: Counter,
        max_downstream_connection_duration: Counter,
    }
}

group! {
    /// Under `http.<name>`.
    HttpStats {
        downstream_cx_total: Counter,
        downstream_cx_active: Gauge,
        downstream_cx_destroy: Counter,
        downstream_cx_destroy_local: Counter,
        downstream_cx_destroy_remote: Counter,
        downstream_cx_http1_total: Counter,
        downstream_cx_http2_total: Counter,
        downstream_cx_idle_timeout: Counter,
        downstream_cx_max_duration_reached: Counter,
        downstream_cx_protocol_error: Counter,
        downstream_cx_rx_bytes_total: Counter,
        downstream_cx_tx_bytes_total: Counter,
        downstream_rq_total: Counter,
        downstream_rq_active: Gauge,
        downstream_rq_http1_total: Counter,
        downstream_rq_http2_total: Counter,
        downstream_rq_completed: Counter,
        downstream_rq_2xx: Counter,
        downstream_rq_3xx: Counter,
        downstream_rq_4xx: Counter,
        downstream_rq_5xx: Counter,
        downstream_rq_header_timeout: Counter,
        downstream_rq_idle_timeout: Counter,
        downstream_rq_max_duration_reached: Counter,
        downstream_rq_overload_close: Counter,
        downstream_rq_timeout: Counter,
        downstream_rq_time: Histogram,
        no_cluster: Counter,
        no_route: Counter,
    }
}

group! {
    /// Under `cluster.<name>`.
    ClusterStats {
        update_attempt: Counter,
        update_success: Counter,
        update_failure: Counter,
        upstream_cx_total: Counter,
        upstream_cx_active: Gauge,
        upstream_cx_destroy: Counter,
        upstream_cx_destroy_local: Counter,
        upstream_cx_destroy_local_with_active_rq: Counter,
        upstream_cx_destroy_remote: Counter,
        upstream_cx_destroy_remote_with_active_rq: Counter,
        upstream_cx_length_ms: Histogram,
        upstream_cx_pool_overflow: Counter,
        upstream_cx_http1_total: Counter,
        upstream_cx_http2_total: Counter,
        upstream_cx_connect_attempts_exceeded: Counter,
        upstream_cx_connect_fail: Counter,
        upstream_cx_connect_timeout: Counter,
        upstream_cx_connect_ms: Histogram,
        upstream_cx_idle_timeout: Counter,
        upstream_cx_none_healthy: Counter,
        upstream_cx_overflow: Counter,
        upstream_cx_rx_bytes_total: Counter,
        upstream_cx_tx_bytes_total: Counter,
        upstream_rq_total: Counter,
        upstream_rq_active: Gauge,
        upstream_rq_active_overflow: Counter,
        statuses: Statuses,
        grpc: GrpcStats,
        upstream_rq_pending_total: Counter,
        upstream_rq_pending_active: Gauge,
        upstream_rq_pending_overflow: Counter,
        upstream_rq_pending_failure_eject: Counter,
        upstream_rq_cancelled: Counter,
        upstream_rq_max_duration_reached: Counter,
        upstream_rq_per_cx: Histogram,
        upstream_rq_retry: Counter,
        upstream_rq_per_try_timeout: Counter,
        retried_statuses: RetriedStatuses,
        retry_or_shadow_abandoned: Counter,
        upstream_rq_retry_backoff_exponential: Counter,
        upstream_rq_retry_backoff_ratelimited: Counter,
        upstream_rq_retry_limit_exceeded: Counter,
        upstream_rq_retry_overflow: Counter,
        upstream_rq_retry_success: Counter,
        upstream_rq_rx_reset: Counter,
        upstream_rq_tx_reset: Counter,
        upstream_rq_timeout: Counter,
        upstream_rq_time: Histogram,
        ssl_handshake as "ssl.handshake": Counter,
        ssl_session_reused as "ssl.session_reused": Counter,
    }
}

group! {
    /// Under an RBAC filter's prefix.
    RbacStats {
        allowed: Counter,
        denied: Counter,
    }
}

group! {
    /// Under an RBAC filter's shadow prefix.
    ShadowRbacStats {
        shadow_allowed: Counter,
        shadow_denied: Counter,
    }
}

group! {
    /// Under `cluster_manager.cds` and `listener_manager.lds`.
    UpdateStats {
        update_success: Counter,
        update_rejected: Counter,
    }
}

group! {
    /// Under `control_plane`.
    ControlPlaneStats {
        connected_state: Gauge,
        pending_requests: Gauge,
    }
}

group! {
    /// Under `server.worker_<index>`.
    WatchdogStats {
        watchdog_miss: Counter,
        watchdog_mega_miss: Counter,
    }
}

group! {
    /// Under `server`.
    ServerStats {
        panics as "envoy_bug_failures": Counter,
    }
}

group! {
    /// Under `overload.envoy`.
    OverloadStats {
        percent_used as "resource_monitors.fixed_heap.pressure": Gauge,
        shrinking as "overload_actions.shrink_heap.active": Gauge,
        refusing_requests as "overload_actions.stop_accepting_requests.active": Gauge,
        refusing_connections as "overload_actions.reject_incoming_connections.active": Gauge,
    }
}

impl HttpStats {
    pub(crate) fn count_response(&self, status: StatusCode) {
        self.downstream_rq_completed.inc();
        let classes = [
            &self.downstream_rq_2xx,
            &self.downstream_rq_3xx,
            &self.downstream_rq_4xx,
            &self.downstream_rq_5xx,
        ];
        let class = usize::from(status.as_u16() / 100).checked_sub(2);
        class.and_then(|at| classes.get(at)).inspect(|class| class.inc());
    }
}

impl ClusterStats {
    pub(crate) fn count_response(&self, status: StatusCode) {
        self.statuses.count(status);
    }

    /// `told` is whether the origin named the pause before it.
    pub(crate) fn count_retry(&self, told: bool) {
        self.upstream_rq_retry.inc();
        match told {
            true => self.upstream_rq_retry_backoff_ratelimited.inc(),
            false => self.upstream_rq_retry_backoff_exponential.inc(),
        }
    }

    /// An attempt that is given up for a retry.
    pub(crate) fn count_retried(&self, outcome: Result<StatusCode, &Failure>) {
        match outcome.map_err(|failure| failure.cause().flag()) {
            Ok(status) => self.retried_statuses.0.count(status),
            Err("UF") => self.upstream_rq_pending_failure_eject.inc(),
            Err(_) => {}
        }
    }

    /// A request that got no response counts as its local reply, unless its caller is to blame.
    pub(crate) fn count_unanswered(&self, failure: &Failure) {
        use Cause::*;
        let status = match failure.cause() {
            ConnectRefused | ConnectTimeout | ConnectFailed | TlsCertificate | TlsAlert
            | TlsProtocol | ParentUnreachable | ParentTls | ParentAuthentication | ParentDenied
            | ParentFailed | ParentTimeout | ParentProtocol => {
                self.upstream_rq_pending_failure_eject.inc();
                StatusCode::SERVICE_UNAVAILABLE
            }
            NoEndpoint | DnsError | DnsTimeout | Overloaded | OriginClosed | OriginReset => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            OriginProtocol | InvokeRefused | FunctionError => StatusCode::BAD_GATEWAY,
            NoCredentials => StatusCode::SERVICE_UNAVAILABLE,
            FunctionThrottled => StatusCode::TOO_MANY_REQUESTS,
            ResponseTimeout | AttemptTimeout => StatusCode::GATEWAY_TIMEOUT,
            DurationTimeout => return self.upstream_rq_max_duration_reached.inc(),
            _ => return,
        };
        self.count_response(status);
    }
}
