//! The HTTP filters of a connection manager, which end with the router.

use std::mem;

use envoy_types::pb::{
    envoy::extensions::common::matching::v3::ExtensionWithMatcher,
    envoy::extensions::filters::{
        http::{
            fault::v3::HttpFault,
            grpc_stats::v3::{
                FilterConfig as GrpcStats, filter_config::PerMethodStatSpecifier as Methods,
            },
            local_ratelimit::v3::LocalRateLimit,
            lua::v3::Lua,
            rbac::v3::Rbac,
            router::v3::Router,
        },
        network::http_connection_manager::v3::{HttpFilter, http_filter::ConfigType},
    },
    google::protobuf::Any,
};

use super::{
    fault,
    lua::lua,
    rate_limit, rbac,
    report::{Harmless, Report, is},
};
use crate::config::{self, Code, Name, Step};

const ROUTER_HARMLESS: Harmless = Harmless {
    // Both concern `x-envoy-*` request headers, which are removed unread.
    no_effect: &["strict_check_headers", "respect_expected_rq_timeout"],
    tuning: &[
        "dynamic_stats",
        "suppress_grpc_request_failure_code_stats",
        "start_child_span",
        "upstream_log",
        "upstream_log_options",
    ],
};

#[derive(Default)]
pub(super) struct HttpFilters {
    pub access: Vec<config::Rbac>,
    pub steps: Vec<Step>,
    pub envoy_headers: bool,
    has_router: bool,
}

pub(super) fn http_filters(cx: &mut Report, all: Vec<HttpFilter>) -> HttpFilters {
    let mut filters = HttpFilters::default();
    cx.list("http_filters", all, |cx, mut filter| {
        if filters.has_router {
            cx.error(Code::Invalid, "no filter may follow the router");
        }
        let optional = mem::take(&mut filter.is_optional);
        let name = Name::from(mem::take(&mut filter.name));
        let read = match filter.config_type.take() {
            Some(ConfigType::TypedConfig(any)) => {
                cx.field("typed_config", &any, |cx, any| filters.add(cx, name, any, optional))
            }
            other => cx.other(&mut filter.config_type, other, "typed_config"),
        };
        cx.finish(&filter);
        read
    });
    if !filters.has_router {
        let message = "the last filter must be the router";
        cx.beside_access(|cx| cx.error_at("http_filters", Code::Invalid, message));
    }
    filters.access.shrink_to_fit();
    filters
}

impl HttpFilters {
    fn add(&mut self, cx: &mut Report, name: Name, any: &Any, optional: bool) -> Option<()> {
        if is::<Rbac>(any) {
            let filter = cx.unpack(any)?;
            self.access.push(rbac::http(cx, filter));
        } else if is::<LocalRateLimit>(any) {
            let limit = cx.unpack(any)?;
            let default = cx.beside_access(|cx| rate_limit::requests(cx, limit));
            self.steps.push(Step::Limit { filter: name, default });
        } else if is::<HttpFault>(any) {
            let filter = cx.unpack(any)?;
            self.steps.push(Step::Fault(cx.beside_access(|cx| fault::fault(cx, filter))));
        } else if is::<ExtensionWithMatcher>(any) {
            let filter = cx.unpack(any)?;
            self.steps.push(Step::Fault(fault::skippable(cx, filter)?));
        } else if is::<Router>(any) {
            self.has_router = true;
            let mut router: Router = cx.unpack(any)?;
            self.envoy_headers = !mem::take(&mut router.suppress_envoy_headers);
            router.dynamic_stats.take_if(|enabled| enabled.value);
            cx.finish_but(&router, ROUTER_HARMLESS);
        } else if is::<GrpcStats>(any) {
            let filter = cx.unpack(any)?;
            self.steps.push(grpc_stats(cx, filter));
        } else if is::<Lua>(any) {
            let filter = cx.unpack(any)?;
            match optional {
                true => self.steps.extend(cx.observing(|cx| lua(cx, &name, filter))),
                false => self.steps.push(lua(cx, &name, filter)?),
            }
        } else if optional {
            cx.ignore();
        } else {
            return cx.unknown_extension(any);
        }
        Some(())
    }
}

/// No stat is named after a method, since a caller could make up any number of them.
fn grpc_stats(cx: &mut Report, mut pb: GrpcStats) -> Step {
    let methods = &mut pb.per_method_stat_specifier;
    methods.take_if(|methods| matches!(methods, Methods::StatsForAllMethods(all) if !all.value));
    let harmless = Harmless {
        no_effect: &["emit_filter_state", "replace_dots_in_grpc_service_name"],
        tuning: &[
            "individual_method_stats_allowlist",
            "stats_for_all_methods",
            "enable_upstream_stats",
        ],
    };
    cx.finish_but(&pb, harmless);
    Step::CountGrpc
}
