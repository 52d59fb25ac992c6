package endpoints

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Linger is how long a withdrawn port still leads to its Service, and is given to no other. It covers
// proxies and load balancers that lag.
const Linger = 15 * time.Minute

// PortRange is the activator's ports. It is a flag.Value for "first-last".
type PortRange struct{ First, Last int32 }

func (r *PortRange) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }

// Set reads the range.
func (r *PortRange) Set(text string) error {
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first < 10000 || last < first {
		return fmt.Errorf("port range %q: write it as first-last, between 10000 and 65535", text)
	}
	r.First, r.Last = int32(first), int32(last)
	return nil
}

// ServicePort is one port of one Service.
type ServicePort struct {
	Service types.NamespacedName
	Name    string
}

// allocator gives each ServicePort a port. The choice starts from a hash, so it outlives every record of
// it; published slices settle the collisions. Its size is bounded by the range.
type allocator struct {
	mu     sync.Mutex
	byPort map[int32]*lease
	byUser map[ServicePort]*lease
}

type lease struct {
	port int32
	user ServicePort
	// released is zero while a slice has the port.
	released time.Time
}

// observe records a port that a slice has. The first to be seen keeps a port that two claim.
func (a *allocator) observe(user ServicePort, port int32) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l := a.byPort[port]; l == nil || l.user == user || !l.released.IsZero() {
		a.assign(user, port)
	}
}

func (a *allocator) release(user ServicePort, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l := a.byUser[user]; l != nil {
		l.released = now
	}
}

func (a *allocator) allocate(within PortRange, user ServicePort, now time.Time) (int32, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l := a.byUser[user]; l != nil {
		l.released = time.Time{}
		return l.port, nil
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(user.Service.String() + ":" + user.Name))
	size := uint32(within.Last-within.First) + 1
	for i := range size {
		port := within.First + int32((hash.Sum32()%size+i)%size)
		if l := a.byPort[port]; l == nil || !l.released.IsZero() && now.Sub(l.released) > Linger {
			a.assign(user, port)
			return port, nil
		}
	}
	return 0, fmt.Errorf("all %d of the activator's ports are taken; widen --activator-ports", size)
}

func (a *allocator) assign(user ServicePort, port int32) {
	if a.byPort == nil {
		a.byPort, a.byUser = map[int32]*lease{}, map[ServicePort]*lease{}
	}
	if other := a.byPort[port]; other != nil {
		delete(a.byUser, other.user)
	}
	if own := a.byUser[user]; own != nil {
		delete(a.byPort, own.port)
	}
	l := &lease{port: port, user: user}
	a.byPort[port], a.byUser[user] = l, l
}
