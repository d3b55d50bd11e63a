# To use a mirror or your own bases, pass these with --build-arg. The builder's glibc must be no newer than the other's.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs README.md ./
COPY proto proto
COPY src src
COPY benches benches
RUN cargo build --release --locked && mv target/release/gpu-scaler . && rm -r target

# NVML is loaded at run time, which takes glibc.
FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=gpu-scaler \
      org.opencontainers.image.description="A KEDA external scaler for GPU workloads" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/gpu-scaler /usr/local/bin/gpu-scaler
# The lock file lets a scanner see the crates inside the binary.
COPY LICENSE Cargo.lock /usr/share/doc/gpu-scaler/
ENV GPU_SCALER_LISTEN=:6000 GPU_SCALER_AGENT_LISTEN=:6001 GPU_SCALER_HTTP_LISTEN=:6002
EXPOSE 6000 6001 6002
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/gpu-scaler"]
