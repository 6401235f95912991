# From the top of the repository: docker build -f deploy/Dockerfile -t example.com/fleetwatch:0.1.0 .

FROM docker.io/library/rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
ARG TARGETPLATFORM
# Static, and without the demo, which would download and run programs. The caches are gone after this step, hence the copy.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,id=fleetwatch-${TARGETPLATFORM},sharing=locked \
    cargo rustc --release --locked --package fleetwatch-cli --bin fleetwatch --no-default-features \
    -- -C target-feature=+crt-static \
    && install -s target/release/fleetwatch /fleetwatch

FROM scratch
LABEL org.opencontainers.image.title="fleetwatch" org.opencontainers.image.licenses="Apache-2.0"
# For clusters whose kubeconfig names no authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY LICENSE /usr/share/doc/fleetwatch/LICENSE
COPY --from=build /fleetwatch /usr/local/bin/fleetwatch
ENV PATH=/usr/local/bin
# A number, or the kubelet could not check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/fleetwatch"]
CMD ["--help"]
