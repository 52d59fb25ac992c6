package harness

import (
	"errors"
	"net"
	"net/http"
	"net/netip"

	"lull.dev/lull/test/compute"
)

// ServeCompute listens, until the test ends, where test/e2e/values.yaml says that the Compute API is.
func (e *Env) ServeCompute() *compute.Server {
	cloud := compute.New("lab")
	cloud.AddInstance(Zone, NodeName, netip.MustParsePrefix("10.244.0.0/22"))
	listener, err := net.Listen("tcp", NodeIP+":18090")
	e.Must(err)
	server := &http.Server{Handler: cloud}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			e.T.Error(err)
		}
	}()
	e.T.Cleanup(func() { e.Must(server.Close()) })
	return cloud
}
