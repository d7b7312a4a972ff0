# From the repository's root:  docker build -f interop/endpoint/Dockerfile -t quic-hqrt-interop .

# The program is built on the base that it runs on, so that libc and libstdc++ match.
FROM martenseemann/quic-network-simulator-endpoint:latest AS build
RUN apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        build-essential ca-certificates cmake git libclang-dev
COPY --from=rust:1.95-slim /usr/local/rustup /usr/local/rustup
COPY --from=rust:1.95-slim /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p hqrt-interop

FROM martenseemann/quic-network-simulator-endpoint:latest
COPY --from=build /source/target/release/hqrt-interop /usr/local/bin/hqrt-interop
COPY interop/endpoint/run_endpoint.sh /run_endpoint.sh
ENTRYPOINT ["/run_endpoint.sh"]
