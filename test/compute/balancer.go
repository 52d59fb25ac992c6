package compute

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrNoBackend is what a real load balancer answers with a 502.
var ErrNoBackend = errors.New("the group has no healthy member")

// Balancer sends requests only to the healthy members of the groups of one name, and never retries.
type Balancer struct {
	server    *Server
	name      string
	transport http.RoundTripper
	turn      atomic.Uint64
}

// Balance puts a backend service with a health check in front of the groups of this name. It checks each
// member on its serving port until ctx ends. The backend service stays until Release.
func (s *Server) Balance(ctx context.Context, name string, transport http.RoundTripper, every time.Duration) *Balancer {
	s.Use(name, true)
	b := &Balancer{server: s, name: name, transport: transport}
	go func() {
		for {
			var checks sync.WaitGroup
			for _, m := range s.Members(name) {
				checks.Go(func() {
					if healthy := b.check(ctx, m.Addr); ctx.Err() == nil {
						s.SetHealth(name, m.Addr, healthy)
					}
				})
			}
			checks.Wait()
			select {
			case <-time.After(every):
			case <-ctx.Done():
				return
			}
		}
	}()
	return b
}

func (b *Balancer) check(ctx context.Context, addr netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr.String()+"/", nil)
	if err != nil {
		return false
	}
	request.Host, request.Close = addr.Addr().String(), true
	request.Header.Set("User-Agent", "GoogleHC/1.0")
	response, err := b.transport.RoundTrip(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Healthy lists the members that get traffic.
func (b *Balancer) Healthy() []Member {
	return slices.DeleteFunc(b.server.Members(b.name), func(m Member) bool { return !m.Healthy })
}

// RoundTrip sends the request to the next healthy member, whatever its URL's host.
func (b *Balancer) RoundTrip(request *http.Request) (*http.Response, error) {
	healthy := b.Healthy()
	if len(healthy) == 0 {
		return nil, ErrNoBackend
	}
	request = request.Clone(request.Context())
	request.URL.Host = healthy[b.turn.Add(1)%uint64(len(healthy))].Addr.String()
	return b.transport.RoundTrip(request)
}
