FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends gcc g++ make perl pkg-config libssl-dev zlib1g-dev
WORKDIR /build
COPY . .
RUN cargo build --release --locked --bin txtrail && strip target/release/txtrail

FROM debian:trixie-slim
# A move within PostgreSQL needs a pg_dump as new as its source. Debian's is 17; name a later one to get PostgreSQL's own package.
ARG PG_MAJOR=
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libssl3t64 zlib1g \
    && if [ -n "$PG_MAJOR" ]; then apt-get install --yes --no-install-recommends postgresql-common \
        && /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y; fi \
    && apt-get install --yes --no-install-recommends "postgresql-client${PG_MAJOR:+-$PG_MAJOR}" \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/target/release/txtrail /usr/local/bin/txtrail
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV TXTRAIL_CONFIG=/etc/txtrail/txtrail.toml
ENTRYPOINT ["txtrail"]
CMD ["run"]
