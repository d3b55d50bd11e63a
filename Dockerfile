FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock build.rs README.md ./
COPY proto proto
COPY src src
COPY benches benches
RUN cargo build --release --locked

# NVML is loaded at run time, which takes glibc.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/gpu-scaler /usr/local/bin/gpu-scaler
ENV GPU_SCALER_LISTEN=:6000 GPU_SCALER_AGENT_LISTEN=:6001 GPU_SCALER_HTTP_LISTEN=:6002
EXPOSE 6000 6001 6002
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/gpu-scaler"]
