# `make image` builds the same contents with no Docker; a test in hack/pack keeps the two in step.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -buildvcs=false -tags grpcnotrace \
    -ldflags "-s -w -X lull.dev/lull/internal/version.Version=$VERSION" -o /out/ \
    ./cmd/lull-controller ./cmd/lull-porter ./cmd/lull-webhook ./cmd/lull-sidecar ./cmd/lull-placeholder ./cmd/lull-agent

FROM scratch
COPY LICENSE /LICENSE
COPY --from=build /out/ /
USER 65532:65532
