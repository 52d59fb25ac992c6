// Package uplink opens a pod's stream to the controller, with what the kubelet has put in Lull's volume.
package uplink

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"lull.dev/lull/internal/holder"
	"lull.dev/lull/internal/podconfig"
	"lull.dev/lull/internal/wire"
)

// Timeout leaves room for a TokenReview on a busy API server.
const Timeout = 3 * time.Second

// ReadFile reads a file of the volume.
func ReadFile(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(podconfig.MountPath, name))
}

// Open adds the pod's token to the hello.
func Open(ctx context.Context, readFile func(string) ([]byte, error), dial holder.DialFunc, hello wire.Hello) (*wire.Conn, wire.Welcome, error) {
	address, err := readFile(podconfig.ControllerFile)
	if err != nil {
		return nil, wire.Welcome{}, fmt.Errorf("read the controller's address: %w", err)
	}
	to, err := netip.ParseAddrPort(strings.TrimSpace(string(address)))
	if err != nil {
		return nil, wire.Welcome{}, fmt.Errorf("the controller's address %.80q is not ip:port", address)
	}
	token, err := readFile(podconfig.TokenFile)
	if err != nil {
		return nil, wire.Welcome{}, fmt.Errorf("read the pod's token: %w", err)
	}
	hello.Token = strings.TrimSpace(string(token))
	roots := func() (*x509.CertPool, error) {
		bundle, err := readFile(podconfig.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the controller's CA: %w", err)
		}
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(bundle) {
			return nil, errors.New("the controller's CA bundle has no certificate")
		}
		return pool, nil
	}
	return holder.Route{Dial: holder.OverTLS(dial, podconfig.ControllerName, roots), Timeout: Timeout, Hello: hello}.Open(ctx, to)
}
