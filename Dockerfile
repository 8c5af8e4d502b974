FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc g++ make perl pkg-config libssl-dev zlib1g-dev
WORKDIR /build
COPY . .
RUN cargo build --release --locked --bin txtrail && strip target/release/txtrail

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libssl3 zlib1g \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/target/release/txtrail /usr/local/bin/txtrail
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV TXTRAIL_CONFIG=/etc/txtrail/txtrail.toml
ENTRYPOINT ["txtrail"]
CMD ["run"]
