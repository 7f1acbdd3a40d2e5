//! The overload manager, and the limits on connections among the runtime's keys.

use envoy_types::pb::{
    envoy::{
        config::{
            bootstrap::v3::{LayeredRuntime, runtime_layer::LayerSpecifier},
            overload::v3::{self as pb, resource_monitor::ConfigType, trigger::TriggerOneof},
        },
        extensions::resource_monitors::{
            downstream_connections::v3::DownstreamConnectionsConfig,
            fixed_heap::v3::FixedHeapConfig,
        },
    },
    google::protobuf::{Struct, value::Kind},
};

use super::report::{Harmless, Report, is, take};
use crate::config::{Code, Measure, MemoryLimit, Overload};

/// Lays itself over what the runtime has set.
pub(super) fn manager(cx: &mut Report, mut pb: pb::OverloadManager, overload: &mut Overload) {
    let mut heap = None;
    take!(cx.list, pb.resource_monitors, |cx, mut monitor| {
        match &monitor.config_type {
            Some(ConfigType::TypedConfig(any)) if is::<FixedHeapConfig>(any) => {
                let bytes = cx.field("typed_config", any, |cx, any| {
                    cx.unpack(any).and_then(|config| heap_size(cx, config))
                });
                heap = Some((std::mem::take(&mut monitor.name), bytes?));
            }
            Some(ConfigType::TypedConfig(any)) if is::<DownstreamConnectionsConfig>(any) => {
                overload.connections = cx.field("typed_config", any, |cx, any| {
                    cx.unpack(any).and_then(|config| connections(cx, config))
                });
            }
            _ => cx.ignore(),
        }
        Some(())
    });
    let monitor = heap.as_ref().map(|(name, _)| name.as_str());
    let measures = take!(cx.list, pb.actions, |cx, pb| action(cx, pb, monitor)).concat();
    let heap = heap.filter(|_| !measures.is_empty());
    overload.memory = heap.map(|(_, bytes)| MemoryLimit { bytes, measures });
    let harmless = Harmless {
        no_effect: &["refresh_interval"],
        tuning: &["loadshed_points", "buffer_factory_config"],
    };
    cx.finish_but(&pb, harmless);
}

fn heap_size(cx: &mut Report, mut pb: FixedHeapConfig) -> Option<u64> {
    let by_runtime = pb.max_heap_size_bytes_runtime.take().map(|size| size.default_value);
    let bytes = by_runtime.unwrap_or(std::mem::take(&mut pb.max_heap_size_bytes));
    cx.finish(&pb);
    Some(bytes).filter(|bytes| *bytes > 0).or_else(|| cx.invalid("needs a heap size above zero"))
}

fn connections(cx: &mut Report, mut pb: DownstreamConnectionsConfig) -> Option<usize> {
    let limit = usize::try_from(std::mem::take(&mut pb.max_active_downstream_connections));
    cx.finish(&pb);
    limit.ok().filter(|limit| *limit > 0).or_else(|| cx.invalid("needs a limit above zero"))
}

/// `heap` is the name of the monitor of memory.
fn action(
    cx: &mut Report,
    mut pb: pb::OverloadAction,
    heap: Option<&str>,
) -> Option<Vec<(Measure, f64)>> {
    let measure = match std::mem::take(&mut pb.name).strip_prefix("envoy.overload_actions.") {
        Some("shrink_heap") => Measure::Shrink,
        Some("stop_accepting_requests") => Measure::RefuseRequests,
        Some("reject_incoming_connections" | "stop_accepting_connections") => {
            Measure::RefuseConnections
        }
        _ => {
            cx.ignore();
            return None;
        }
    };
    let triggers = take!(cx.list, pb.triggers, |cx, trigger| {
        let share = match trigger.trigger_oneof.filter(|_| heap == Some(trigger.name.as_str())) {
            Some(TriggerOneof::Threshold(threshold)) => threshold.value,
            Some(TriggerOneof::Scaled(scaled)) => {
                let message = "is not supported; the action begins at saturation_threshold";
                cx.warn_at("scaled.scaling_threshold", Code::Unsupported, message);
                scaled.saturation_threshold
            }
            None => {
                cx.ignore();
                return None;
            }
        };
        match (0.0..=1.0).contains(&share) {
            true => Some((measure, share)),
            false => cx.invalid("needs a threshold from 0 to 1"),
        }
    });
    cx.finish_but(&pb, Harmless::tuning(&["typed_config"]));
    Some(triggers)
}

/// Only static layers are read, and a later one wins.
pub(super) fn runtime(cx: &mut Report, mut pb: LayeredRuntime) -> Option<Overload> {
    let mut overload = Overload::default();
    take!(cx.list, pb.layers, |cx, mut layer| {
        layer.name.clear();
        layer.layer_specifier.take_if(|layer| match layer {
            LayerSpecifier::StaticLayer(values) => read_keys("", values, &mut overload),
            _ => false,
        });
        let tuning = &["static_layer", "disk_layer", "admin_layer", "rtds_layer"];
        cx.finish_but(&layer, Harmless::tuning(tuning));
        Some(())
    });
    Some(overload)
}

/// Returns whether all were understood. A key may be spelt with dots, or as maps within maps.
fn read_keys(prefix: &str, values: &Struct, overload: &mut Overload) -> bool {
    let mut understood = true;
    for (key, value) in &values.fields {
        let key = format!("{prefix}{key}");
        understood &= match &value.kind {
            Some(Kind::StructValue(inner)) => read_keys(&format!("{key}."), inner, overload),
            // The limits on RE2's programs have nothing here to apply to.
            _ if key.starts_with("re2.") => true,
            Some(Kind::NumberValue(number)) => set_limit(&key, *number, overload),
            Some(Kind::StringValue(text)) => {
                text.parse().is_ok_and(|number| set_limit(&key, number, overload))
            }
            _ => false,
        };
    }
    understood
}

fn set_limit(key: &str, number: f64, overload: &mut Overload) -> bool {
    let listener = (key.strip_prefix("envoy.resource_limits.listener."))
        .and_then(|rest| rest.strip_suffix(".connection_limit"));
    match (listener, (number >= 0.0).then_some(number as usize)) {
        (Some(name), Some(limit)) => _ = overload.listener_connections.insert(name.into(), limit),
        (None, limit @ Some(_)) if key == "overload.global_downstream_max_connections" => {
            overload.connections = limit;
        }
        _ => return false,
    }
    true
}
