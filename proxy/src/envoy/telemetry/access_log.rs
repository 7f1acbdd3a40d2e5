//! One access log, and its sink.

use std::mem;

use envoy_types::pb::{
    envoy::{
        config::accesslog::v3::{self as pb, access_log::ConfigType},
        extensions::access_loggers::{
            file::v3::{FileAccessLog, file_access_log::AccessLogFormat},
            open_telemetry::v3::OpenTelemetryAccessLogConfig,
            stream::v3::{StderrAccessLog, StdoutAccessLog, stderr_access_log, stdout_access_log},
        },
    },
    google::protobuf::Any,
};

use super::{collector, log_filter::log_filter, log_format};
use crate::{
    config::{AccessLog, Code, LineFormat, LogFilter, LogSink, OtlpLog, Output},
    envoy::report::{Harmless, Report, is, take},
};

const EXPORT_LOGS: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";

pub(super) fn access_log(cx: &mut Report, mut pb: pb::AccessLog) -> Option<AccessLog> {
    let filter = take!(cx.optional, pb.filter, log_filter).unwrap_or(LogFilter::Constant(true));
    let sink = match pb.config_type.take() {
        Some(ConfigType::TypedConfig(any)) => cx.field("typed_config", &any, sink),
        None => cx.unsupported("a log without typed_config is not supported"),
    };
    pb.name.clear();
    cx.finish(&pb);
    Some(AccessLog { filter, sink: sink? })
}

fn sink(cx: &mut Report, any: &Any) -> Option<LogSink> {
    if is::<StdoutAccessLog>(any) {
        let mut pb: StdoutAccessLog = cx.unpack(any)?;
        let format = (pb.access_log_format.take())
            .map(|stdout_access_log::AccessLogFormat::LogFormat(format)| format);
        let sink = lines(cx, Output::Stdout, format.map(AccessLogFormat::LogFormat));
        cx.finish(&pb);
        sink
    } else if is::<StderrAccessLog>(any) {
        let mut pb: StderrAccessLog = cx.unpack(any)?;
        let format = (pb.access_log_format.take())
            .map(|stderr_access_log::AccessLogFormat::LogFormat(format)| format);
        let sink = lines(cx, Output::Stderr, format.map(AccessLogFormat::LogFormat));
        cx.finish(&pb);
        sink
    } else if is::<OpenTelemetryAccessLogConfig>(any) {
        let pb = cx.unpack(any)?;
        otlp(cx, pb).map(|log| LogSink::Otlp(Box::new(log)))
    } else {
        let pb = cx.unpack(any)?;
        file(cx, pb)
    }
}

fn file(cx: &mut Report, mut pb: FileAccessLog) -> Option<LogSink> {
    let output = take!(cx.field, pb.path, |cx, path| match path.as_str() {
        "" => cx.invalid("is required"),
        // These cannot be opened by name when they are sockets, or belong to another user.
        "/dev/stdout" => Some(Output::Stdout),
        "/dev/stderr" => Some(Output::Stderr),
        _ => Some(Output::File(path.into())),
    });
    let sink = lines(cx, output?, pb.access_log_format.take());
    cx.finish(&pb);
    sink
}

fn lines(cx: &mut Report, output: Output, format: Option<AccessLogFormat>) -> Option<LogSink> {
    let text = |cx: &mut Report, source| LineFormat::Text(log_format::template(cx, source));
    let (format, omit_empty) = match format {
        Some(AccessLogFormat::LogFormat(pb)) => cx.field("log_format", pb, log_format::line)?,
        Some(AccessLogFormat::Format(source)) if !source.is_empty() => {
            (cx.field("format", source, text), false)
        }
        Some(AccessLogFormat::JsonFormat(pb)) => {
            (cx.field("json_format", pb, log_format::json), false)
        }
        Some(AccessLogFormat::TypedJsonFormat(pb)) => {
            (cx.field("typed_json_format", pb, log_format::json), false)
        }
        Some(AccessLogFormat::Format(_)) | None => (text(cx, log_format::DEFAULT.into()), false),
    };
    Some(LogSink::Lines { output, format, omit_empty })
}

fn otlp(cx: &mut Report, mut pb: OpenTelemetryAccessLogConfig) -> Option<OtlpLog> {
    const BATCHING: Harmless = Harmless::tuning(&["buffer_flush_interval", "buffer_size_bytes"]);
    let grpc = |cx: &mut Report, service| collector::grpc(cx, service, EXPORT_LOGS);
    let mut name = mem::take(&mut pb.log_name);
    let collector = if pb.grpc_service.is_some() {
        take!(cx.optional, pb.grpc_service, grpc)
    } else if pb.http_service.is_some() {
        take!(cx.optional, pb.http_service, collector::http)
    } else if pb.common_config.is_some() {
        take!(cx.optional, pb.common_config, |cx, mut common| {
            name = mem::take(&mut common.log_name);
            common.transport_api_version = 0;
            let collector = take!(cx.required, common.grpc_service, grpc);
            cx.finish_but(&common, BATCHING);
            collector
        })
    } else {
        cx.error_at("grpc_service", Code::Invalid, "is required");
        None
    };
    let name = (!mem::take(&mut pb.disable_builtin_labels)).then_some(name);
    let resource =
        pb.resource_attributes.take().map(log_format::otlp_constants).unwrap_or_default();
    let body = take!(cx.optional, pb.body, |cx, body| Some(log_format::otlp_value(cx, body)));
    let attributes = take!(cx.field, pb.attributes, |cx, list| {
        log_format::otlp_map(cx, list.unwrap_or_default())
    });
    let stat_prefix = mem::take(&mut pb.stat_prefix);
    cx.finish_but(&pb, BATCHING);
    Some(OtlpLog { collector: collector?, name, resource, body, attributes, stat_prefix })
}
