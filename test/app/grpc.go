package app

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Message is what the echo stream carries. A well-known type spares the tests a protobuf compiler.
type Message = wrapperspb.BytesValue

var echoService = grpc.ServiceDesc{
	ServiceName: "lull.test.Echo",
	Streams:     []grpc.StreamDesc{{StreamName: "Stream", Handler: echoStream, ClientStreams: true, ServerStreams: true}},
}

// OpenEcho starts a bidirectional stream that returns each message, and ends with status OK after CloseSend.
func OpenEcho(ctx context.Context, conn *grpc.ClientConn) (grpc.BidiStreamingClient[Message, Message], error) {
	stream, err := conn.NewStream(ctx, &echoService.Streams[0], "/lull.test.Echo/Stream")
	if err != nil {
		return nil, err
	}
	return &grpc.GenericClientStream[Message, Message]{ClientStream: stream}, nil
}

func echoStream(_ any, stream grpc.ServerStream) error {
	for {
		var message Message
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}

type health struct {
	healthpb.UnimplementedHealthServer
	ready func() bool
}

func (h health) Check(context.Context, *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	if h.ready() {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
}

func (s *state) grpcServer(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(options...)
	server.RegisterService(&echoService, nil)
	healthpb.RegisterHealthServer(server, health{ready: s.ready})
	return server
}
