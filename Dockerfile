# Four images: `--target kuma-dp` and `--target standalone`, which docs/kuma.md describes,
# `--target capture`, for docs/capture.md, and `--target deployer`, for docs/kubernetes.md.
# The bases need a glibc at least as new as RUST_IMAGE's. Kuma's is Debian 12's.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG KUMA_IMAGE=kumahq/kuma-dp:2.14.3
ARG BASE_IMAGE=busybox:1.37-glibc
ARG CAPTURE_IMAGE=debian:12-slim
# `compiled`, or `prebuilt` to take the file `postern`, or `postern-deployer`, from the build context.
ARG BINARY=compiled

FROM ${RUST_IMAGE} AS compiled
WORKDIR /src
COPY . .
RUN binary=$(release/binary) && cp "$binary" /postern

FROM ${RUST_IMAGE} AS prebuilt
COPY postern /postern

# Rust unwinds with libgcc, which neither base has.
FROM ${BINARY} AS files
RUN cp /usr/lib/*-linux-gnu/libgcc_s.so.1 /libgcc_s.so.1 && chmod 755 /postern

# Kuma's image, with its entry point and CA roots. It runs Envoy unless
# KUMA_DATAPLANE_RUNTIME_BINARY_PATH is /usr/bin/postern, so it is safe for any proxy.
FROM ${KUMA_IMAGE} AS kuma-dp
COPY --from=files /libgcc_s.so.1 /usr/lib/
COPY --from=files /postern /usr/bin/
USER 5678:5678

# For an init container that applies a sidecar's rules.
FROM ${CAPTURE_IMAGE} AS capture
RUN apt-get update && apt-get install -y --no-install-recommends nftables && rm -rf /var/lib/apt/lists
COPY --from=files /postern /usr/bin/
ENTRYPOINT ["/usr/bin/postern"]

FROM ${RUST_IMAGE} AS deployer-compiled
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package postern-deployer && cp target/release/postern-deployer /

FROM ${RUST_IMAGE} AS deployer-prebuilt
COPY postern-deployer /

FROM deployer-${BINARY} AS deployer-files
RUN cp /usr/lib/*-linux-gnu/libgcc_s.so.1 /libgcc_s.so.1 && chmod 755 /postern-deployer

FROM ${BASE_IMAGE} AS deployer
COPY --from=deployer-files /libgcc_s.so.1 /usr/lib/
COPY --from=deployer-files /postern-deployer /usr/bin/
USER 65532:65532
ENTRYPOINT ["/usr/bin/postern-deployer"]
CMD ["run"]

FROM ${BASE_IMAGE} AS standalone
COPY --from=files /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=files /libgcc_s.so.1 /usr/lib/
COPY --from=files /postern /usr/bin/
USER 65532:65532
EXPOSE 15001
ENTRYPOINT ["/usr/bin/postern"]
CMD ["run", "/etc/postern", "--listen", "0.0.0.0:15001"]
