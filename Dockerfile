# Builds an image that proxies to the address in UPSTREAM. See docs/guides/run-in-production.md.
#
#   docker build -t shmeter .
#   docker run --stop-timeout 30 -e UPSTREAM=10.0.0.7:8000 -p 8080:8080 -p 127.0.0.1:9145:9145 shmeter

# Both stages use the same Debian release, because the program links to that release's C library and OpenSSL.
FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake libssl-dev pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin shmeter \
    && install -s target/release/shmeter /usr/local/bin/shmeter

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 shmeter \
    && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin shmeter \
    && install -d -o shmeter -g shmeter /var/lib/shmeter
COPY --from=build /usr/local/bin/shmeter /usr/local/bin/shmeter
COPY packaging/container.conf /etc/shmeter/shmeter.conf
# The user is given as a number, because Kubernetes's runAsNonRoot cannot check a name.
USER 10001:10001
EXPOSE 8080 9145
ENTRYPOINT ["shmeter"]
