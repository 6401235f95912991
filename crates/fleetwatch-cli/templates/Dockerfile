FROM docker.io/library/rust:1.95-slim-trixie AS build
{{copy}}
WORKDIR /build/gadget-operator
COPY . .
# A static binary needs no other file in the image.
RUN cargo rustc --release --bin gadget-operator -- -C target-feature=+crt-static \
    && install -s target/release/gadget-operator /operator

FROM scratch
# For clusters whose kubeconfig names no authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /operator /gadget-operator
# A number, or the kubelet could not check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["/gadget-operator"]
