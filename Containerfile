# The server of an organisation. docs/deployment.md says how to run it.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin scabbard

FROM docker.io/library/debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /source/target/release/scabbard /usr/local/bin/scabbard
RUN useradd --system --uid 7341 --create-home --home-dir /var/lib/scabbard scabbard
USER 7341
ENV HOME=/var/lib/scabbard SCABBARD_HOME=/var/lib/scabbard/state
VOLUME /var/lib/scabbard
EXPOSE 7341
ENTRYPOINT ["scabbard", "serve", "--listen=0.0.0.0:7341"]
