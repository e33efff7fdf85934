# From the root of the repository: docker build -f deploy/image/Dockerfile -t plimsoll:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && deploy/image/make-root target/release/plimsoll /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
WORKDIR /
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["/usr/bin/plimsoll"]
