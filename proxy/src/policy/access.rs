//! Judges a connection or a request by its RBAC rules.

use std::{borrow::Cow, net::SocketAddr};

use ipnet::IpNet;

use super::{Caller, caller::joined};
use crate::{
    config::{Condition, Decision, Input, Rbac, Rules, StringMatch},
    net::{Cause, Failure, Head},
    observe::{RbacStats, ShadowRbacStats, Stats},
};

/// A chain's RBAC filters of one level. All must allow a call.
pub(crate) struct Access {
    filters: Vec<Filter>,
}

struct Filter {
    enforced: Option<Rules>,
    shadow: Option<Rules>,
    stats: Stats<RbacStats>,
    shadow_stats: Stats<ShadowRbacStats>,
}

impl Access {
    /// `scope` goes before the names of the filters' counters.
    pub(crate) fn new(filters: &[Rbac], scope: &str) -> Self {
        let filters = filters.iter().map(|filter| Filter {
            enforced: filter.enforced.clone(),
            shadow: filter.shadow.clone(),
            stats: Stats::new(format!("{scope}{}", filter.stat_prefix)),
            shadow_stats: Stats::new(format!("{scope}{}", filter.shadow_stat_prefix)),
        });
        Self { filters: filters.collect() }
    }

    /// Judges a new call, and counts the outcome.
    pub(crate) fn admit(&self, caller: &Caller, request: Option<&Head>) -> Result<(), Failure> {
        let call = Call { caller, request };
        for Filter { enforced, shadow, stats, shadow_stats } in &self.filters {
            match shadow.as_ref().map(|rules| call.decide(rules).allow) {
                Some(true) => shadow_stats.shadow_allowed.inc(),
                Some(false) => shadow_stats.shadow_denied.inc(),
                None => {}
            }
            if let Some(rules) = enforced {
                call.enforce(rules).inspect_err(|_| stats.denied.inc())?;
                stats.allowed.inc();
            }
        }
        Ok(())
    }

    /// Judges again a call that earlier rules admitted.
    pub(crate) fn review(&self, caller: &Caller, request: Option<&Head>) -> Result<(), Failure> {
        let call = Call { caller, request };
        self.enforced().try_for_each(|rules| call.enforce(rules))
    }

    pub(crate) fn enforced(&self) -> impl Iterator<Item = &Rules> {
        self.filters.iter().flat_map(|filter| &filter.enforced)
    }
}

/// For rules that choose requests, rather than guard against them.
pub(super) fn allow(rules: &Rules, caller: &Caller, request: &Head) -> bool {
    Call { caller, request: Some(request) }.decide(rules).allow
}

struct Call<'a> {
    caller: &'a Caller,
    request: Option<&'a Head>,
}

impl Call<'_> {
    fn enforce(&self, rules: &Rules) -> Result<(), Failure> {
        match self.decide(rules) {
            Decision { allow: true, .. } => Ok(()),
            Decision { policy, .. } if policy.is_empty() => {
                Err(Failure::new(Cause::Denied, "no RBAC policy allows this call"))
            }
            Decision { policy, .. } => {
                Err(Failure::new(Cause::Denied, format!("denied by RBAC policy {policy}")))
            }
        }
    }

    fn decide<'r>(&self, rules: &'r Rules) -> &'r Decision {
        let first = rules.rules.iter().find(|rule| self.meets(&rule.when));
        first.map_or(&rules.otherwise, |rule| &rule.then)
    }

    fn meets(&self, condition: &Condition) -> bool {
        let Self { caller, request } = self;
        let within = |range: &IpNet, address: Option<SocketAddr>| {
            address.is_some_and(|at| range.contains(&at.ip()))
        };
        match condition {
            Condition::All(parts) => parts.iter().all(|part| self.meets(part)),
            Condition::Any(parts) => parts.iter().any(|part| self.meets(part)),
            Condition::Not(inner) => !self.meets(inner),
            Condition::Authenticated(test) => {
                caller.secured && test.as_ref().is_none_or(|test| self.is_named(test))
            }
            Condition::Input(input, test) => {
                self.input(input).is_some_and(|value| test.matches(&value))
            }
            Condition::SourceIp(range) => within(range, caller.source),
            Condition::DestinationIp(range) => within(range, caller.destination),
            Condition::DestinationPort(ports) => {
                caller.destination.is_some_and(|at| ports.contains(&at.port()))
            }
            Condition::ServerName(test) => {
                test.matches(caller.server_name.as_deref().unwrap_or("").as_bytes())
            }
            Condition::Header(test) => request.is_some_and(|head| head.satisfies(test)),
            Condition::UrlPath(test) => {
                request.is_some_and(|head| test.matches(head.target.path().as_bytes()))
            }
        }
    }

    fn is_named(&self, test: &StringMatch) -> bool {
        let Some(names) = self.caller.names() else { return test.matches(b"") };
        names
            .uris
            .iter()
            .chain(&names.dns)
            .map(String::as_str)
            .chain(std::iter::once_with(|| names.subject.as_str()))
            .any(|name| test.matches(name.as_bytes()))
    }

    fn input(&self, input: &Input) -> Option<Cow<'_, [u8]>> {
        let caller = self.caller;
        let shown = |value: &dyn ToString| Some(value.to_string().into_bytes().into());
        let value = match input {
            Input::UriSan => return caller.uris(),
            Input::DnsSan => joined(&caller.names()?.dns),
            Input::Subject => caller.names()?.subject.as_str().as_bytes().into(),
            Input::ServerName => caller.server_name.as_ref()?.as_bytes().into(),
            Input::SourceIp => return shown(&caller.source?.ip()),
            Input::SourcePort => return shown(&caller.source?.port()),
            Input::DestinationIp => return shown(&caller.destination?.ip()),
            Input::DestinationPort => return shown(&caller.destination?.port()),
            Input::Request(field) => return self.request?.field(field),
        };
        (!value.is_empty()).then_some(value)
    }
}
