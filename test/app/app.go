// Package app is the workload of Lull's tests: one server for every protocol that must survive a wake, and the
// client halves of those protocols. The command in ./testapp runs it; `make app-image` packs it as [Image].
//
// Every HTTP port speaks HTTP/1.1 and h2c, and serves:
//
//	ANY  /                       a Reply; any other path too. ?ms=N waits first; ?id=X counts the request in Seen
//	POST /                       the same, with the size and hash of the body
//	GET  /seen                   the count of each id, as a JSON object
//	GET  /download?bytes=N&ms=M  the first N bytes of Pattern, spread over M milliseconds
//	GET  /call?url=U             the status and body of U, as this pod sees it; 502 if it cannot be fetched
//	GET, PUT /files/NAME         a file in DataDir
//	GET, PUT /memo               a value in memory, which is read from DataDir at the start and saved there at the end
//	POST /compute?ms=N           answers at once, computes for N milliseconds, and then writes ComputedFile
//	GET  /ws                     a WebSocket echo
//	GET  /metrics, /healthz      always 200
//	GET  /readyz                 200 once the readiness delay is over, and takes an id too; PUT /readyz?ok=false makes it fail
package app

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Image is the app's name in the lab.
const Image = "lull.local/testapp:dev"

// DataDir is where /files keeps its files.
const DataDir = "/data"

// The ports that the app listens on.
const (
	PortHTTP    = 8080
	PortAlt     = 8081 // HTTP
	PortMetrics = 9090 // HTTP
	PortTLS     = 8443 // HTTP/1.1 and HTTP/2
	PortGRPC    = 9000
	PortGRPCTLS = 9443
	PortEcho    = 7000 // sends back each byte as it comes
	PortDrain   = 7001 // sends everything back, but only after the client's half-close
	PortGreeter = 7002 // sends Greeting before it reads, then echoes
)

// Greeting is what PortGreeter says first.
const Greeting = "220 ready\r\n"

// Config is how the app behaves. Its zero value is a prompt, well-mannered server.
type Config struct {
	Name        string        // reported as Reply.Pod
	ListenDelay time.Duration // from the start until the ports open
	ReadyDelay  time.Duration // from the start until /readyz and gRPC health pass
	IdleTimeout time.Duration // closes idle HTTP connections; zero keeps them
	CloseDelay  time.Duration // from being told to stop until idle connections close; answers meanwhile say Connection: close
	SaveDelay   time.Duration // from the last request's end until /memo is saved and the app exits
}

// shutdownGrace bounds the wait for requests in flight when the app is told to stop.
const shutdownGrace = 10 * time.Second

// Serve runs every listener until ctx ends, then finishes the HTTP requests in flight.
func Serve(ctx context.Context, config Config) error {
	state := newState(config)
	if err := state.memo.load(); err != nil {
		return err
	}
	select {
	case <-time.After(config.ListenDelay):
	case <-ctx.Done():
		return nil
	}

	web := &http.Server{Handler: closingAfter(ctx, state.handler()), IdleTimeout: config.IdleTimeout, Protocols: new(http.Protocols)}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetHTTP2(true)
	web.Protocols.SetUnencryptedHTTP2(true)
	serverTLS := &tls.Config{Certificates: []tls.Certificate{certificate()}, NextProtos: []string{"h2", "http/1.1"}}
	web.TLSConfig = serverTLS.Clone()

	// The main HTTP port opens last, so that a probe of it vouches for all the others.
	servers := []struct {
		port  int
		serve func(net.Listener) error
	}{
		{PortEcho, eachConn(echo)},
		{PortDrain, eachConn(drain)},
		{PortGreeter, eachConn(greet)},
		{PortGRPC, state.grpcServer().Serve},
		{PortGRPCTLS, state.grpcServer(grpc.Creds(credentials.NewTLS(serverTLS))).Serve},
		{PortTLS, func(l net.Listener) error { return web.Serve(tls.NewListener(l, serverTLS)) }},
		{PortMetrics, web.Serve},
		{PortAlt, web.Serve},
		{PortHTTP, web.Serve},
	}
	state.listenedAt = time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for _, server := range servers {
		listener, err := net.Listen("tcp", ":"+strconv.Itoa(server.port))
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		group.Go(func() error { return server.serve(listener) })
	}
	if err := group.Wait(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	time.Sleep(config.CloseDelay)
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	if err := web.Shutdown(grace); err != nil && !errors.Is(err, net.ErrClosed) {
		return err
	}
	time.Sleep(config.SaveDelay)
	return state.memo.save()
}

// closingAfter ends each connection with its next answer once ctx has ended. Closing an idle one could cross a request.
func closingAfter(ctx context.Context, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ctx.Err() != nil && r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}
