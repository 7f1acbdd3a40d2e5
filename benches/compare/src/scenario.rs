//! What is measured.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Scenario {
    Http1Mtls,
    Http1Plain,
    Http2Mtls,
    Grpc,
    Tcp,
    Passthrough,
    MtlsDownload,
    MtlsUpload,
    MtlsExchange,
    HandshakeRsa,
    HandshakeP256,
    KafkaFetch,
    KafkaFetchLarge,
    KafkaProduce,
    KafkaProduceSmall,
}

/// What the proxy does with a caller's connection before it forwards anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    Plain,
    /// Reads the server name and leaves TLS alone.
    Passthrough,
    Mtls,
}

/// How the proxy forwards. HTTP is always sent on over TLS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forwarding {
    Tcp,
    /// Over TLS: as bytes, or with `protocol: kafka`.
    Kafka(Flow),
    Http1,
    Http2ToHttp1,
    Http2,
}

/// Which way records go, and how many bytes of them are in a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Fetch(usize),
    Produce(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Requests,
    Connections,
    Bytes,
}

pub(crate) struct Shape {
    pub(crate) title: &'static str,
    pub(crate) entry: Entry,
    pub(crate) forwarding: Forwarding,
    pub(crate) unit: Unit,
    /// Concurrent connections.
    pub(crate) callers: usize,
}

impl Scenario {
    #[rustfmt::skip]
    pub(crate) fn shape(self) -> Shape {
        use {Entry::*, Flow::*, Forwarding::*, Unit::*};
        let (title, entry, forwarding, unit, callers) = match self {
            Self::Http1Mtls     => ("HTTP/1.1 over mTLS, TLS origination", Mtls, Http1, Requests, 64),
            Self::Http1Plain    => ("HTTP/1.1, TLS origination", Plain, Http1, Requests, 64),
            Self::Http2Mtls     => ("HTTP/2 over mTLS, TLS origination", Mtls, Http2ToHttp1, Requests, 16),
            Self::Grpc          => ("gRPC, HTTP/2 on both sides", Mtls, Http2, Requests, 16),
            Self::Tcp           => ("Plain TCP, bulk", Plain, Tcp, Bytes, 4),
            Self::Passthrough   => ("TLS passthrough, bulk", Passthrough, Tcp, Bytes, 4),
            Self::MtlsDownload  => ("mTLS to TCP, bulk download", Mtls, Tcp, Bytes, 4),
            Self::MtlsUpload    => ("mTLS to TCP, bulk upload", Mtls, Tcp, Bytes, 4),
            Self::MtlsExchange  => ("mTLS to TCP, small exchanges", Mtls, Tcp, Requests, 64),
            Self::HandshakeRsa  => ("New mTLS connections, RSA-2048", Mtls, Tcp, Connections, 16),
            Self::HandshakeP256 => ("New mTLS connections, P-256", Mtls, Tcp, Connections, 16),
            Self::KafkaFetch        => ("Kafka to TLS, 1 MiB fetches", Plain, Kafka(Fetch(1 << 20)), Bytes, 4),
            Self::KafkaFetchLarge   => ("Kafka to TLS, 50 MiB fetches", Plain, Kafka(Fetch(50 << 20)), Bytes, 4),
            Self::KafkaProduce      => ("Kafka to TLS, 1 MiB produces", Plain, Kafka(Produce(1 << 20)), Bytes, 4),
            Self::KafkaProduceSmall => ("Kafka to TLS, 16 KiB produces", Plain, Kafka(Produce(16 << 10)), Bytes, 16),
        };
        Shape { title, entry, forwarding, unit, callers }
    }

    pub(crate) fn is_kafka(self) -> bool {
        matches!(self.shape().forwarding, Forwarding::Kafka(_))
    }
}

impl Unit {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Requests => "requests",
            Self::Connections => "connections",
            Self::Bytes => "GB",
        }
    }

    pub(crate) fn format(self, amount: f64) -> String {
        match self {
            Self::Requests | Self::Connections => format!("{amount:.0}"),
            Self::Bytes => format!("{:.2}", amount / 1e9),
        }
    }
}
