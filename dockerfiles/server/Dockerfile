# The image of the manager, the gateway and the agents. Its build context is the checkout.
ARG GO_IMAGE=golang:1.26
ARG RUNTIME_IMAGE=alpine:3

FROM ${GO_IMAGE} AS build
ENV CGO_ENABLED=0
WORKDIR /src
COPY . .
RUN ["go", "build", "-ldflags=-s -w", "-o", "/out/", "./cmd/toolserver", "./cmd/toolserver-node"]

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/ /usr/local/bin/
RUN mkdir -m 1777 /data
ENV TOOLSERVER_NODE_BINARY=/usr/local/bin/toolserver-node TOOLSERVER_DATA_DIR=/data
USER 65534:65534
ENTRYPOINT ["toolserver"]
