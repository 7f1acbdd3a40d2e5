//! What Lambda answered, as the caller's response or as a failure.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, SET_COOKIE, TRANSFER_ENCODING},
    response::Parts,
};
use serde_json::{Map, Value};

use crate::{
    config::UpstreamHttp,
    net::{
        Cause, Failure,
        http_limits::{HeadLimits, Survey},
    },
};

const LONGEST_ERROR_TYPE: usize = 80;

/// Of an error only the type is told. AWS's message can quote the session token, and a function's
/// is not meant for its callers.
pub(super) fn response(
    answer: &Parts,
    result: Bytes,
    limits: &UpstreamHttp,
) -> Result<Response<Bytes>, Failure> {
    if answer.status == StatusCode::ACCEPTED {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::ACCEPTED;
        return Ok(response);
    }
    if answer.status != StatusCode::OK {
        let kind = answer.headers.get("x-amzn-errortype").and_then(|kind| kind.to_str().ok());
        let kind = error_type(kind.and_then(|kind| kind.split(':').next()));
        let throttled = answer.status == StatusCode::TOO_MANY_REQUESTS;
        let cause = if throttled { Cause::FunctionThrottled } else { Cause::InvokeRefused };
        let detail = format!("Lambda answered {} with {kind}", answer.status.as_u16());
        return Err(Failure::new(cause, detail));
    }
    let value = serde_json::from_slice(&result).unwrap_or(Value::Null);
    if answer.headers.contains_key("x-amz-function-error") {
        let kind = error_type(value.get("errorType").and_then(Value::as_str));
        return Err(Failure::new(Cause::FunctionError, format!("the function failed with {kind}")));
    }
    let body = match value {
        Value::Object(fields) if fields.contains_key("statusCode") => {
            return described(fields, limits).map_err(|fault| {
                Failure::new(Cause::FunctionError, format!("the function's response {fault}"))
            });
        }
        Value::String(text) => text.into(),
        _ => result,
    };
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

fn error_type(kind: Option<&str>) -> String {
    kind.unwrap_or("an error of no type").chars().take(LONGEST_ERROR_TYPE).collect()
}

/// An error completes "the function's response ...".
fn described(
    mut fields: Map<String, Value>,
    limits: &UpstreamHttp,
) -> Result<Response<Bytes>, &'static str> {
    let mut take = |name| fields.remove(name).unwrap_or_default();
    let status = text(take("statusCode")).and_then(|code| code.parse::<StatusCode>().ok());
    let status = status.filter(|status| (200..600).contains(&status.as_u16()));
    let status = status.ok_or("has a statusCode that is not from 200 to 599")?;
    let body = match (take("body"), take("isBase64Encoded") == true) {
        (Value::Null, _) => Vec::new(),
        (Value::String(text), true) => {
            BASE64_STANDARD.decode(text).map_err(|_| "has a body that is not base64")?
        }
        (Value::String(text), false) => text.into(),
        (other, _) => other.to_string().into(),
    };
    let headers = headers(take("headers"), take("cookies")).ok_or("has an invalid header")?;
    if !HeadLimits::of_responses(limits).admit(&Survey::of(&headers)) {
        return Err("has headers that are too many or too large");
    }
    let mut response = Response::new(body.into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

fn headers(named: Value, cookies: Value) -> Option<HeaderMap> {
    let named: Option<Map<_, _>> = serde_json::from_value(named).ok()?;
    let cookies: Option<Vec<Value>> = serde_json::from_value(cookies).ok()?;
    let cookies = cookies.into_iter().flatten().map(|cookie| (SET_COOKIE.to_string(), cookie));
    let mut headers = HeaderMap::new();
    for (name, value) in named.into_iter().flatten().chain(cookies) {
        let name = HeaderName::try_from(name).ok()?;
        // The body is framed anew, whatever the function says of it.
        if name != CONTENT_LENGTH && name != TRANSFER_ENCODING && !value.is_null() {
            headers.try_append(name, text(value)?.try_into().ok()?).ok()?;
        }
    }
    Some(headers)
}

fn text(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
