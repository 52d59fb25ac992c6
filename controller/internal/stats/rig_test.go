package stats

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/protocol/link"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/fakeclock"
)

const (
	home     = "lull-system"
	interval = time.Second
)

var (
	web            = api.Ref{Namespace: "shop", Kind: "Deployment", Name: "web"}
	other          = api.Ref{Namespace: "shop", Kind: "Deployment", Name: "other"}
	testController = netip.MustParseAddrPort("10.96.0.10:9444")
	errAway        = errors.New("the API server is away")
)

// rig is a cluster: real Hubs and real links, over a network and an API server in memory.
type rig struct {
	*testing.T
	*network
	api         client.Client
	certificate tls.Certificate
	apiAway     atomic.Bool

	lock      sync.Mutex
	replicas  []*replica
	pods      map[api.Ref][]*corev1.Pod
	unmanaged map[api.Ref]bool
	// via pins a pod to a replica; the others go to the newest.
	via    map[netip.Addr]*replica
	writes map[string]int
	serial int
}

// inRig starts with two replicas that have settled, of which the first leads.
func inRig(t *testing.T, test func(r *rig, leading, following *replica)) {
	t.Parallel()
	fakeclock.Test(t, func(t *testing.T) {
		r := newRig(t)
		first, second := r.startReplica(), r.startReplica()
		r.elect(first)
		r.pass(settleTime)
		test(r, first, second)
	})
}

func newRig(t *testing.T) *rig {
	r := &rig{
		T: t, pods: map[api.Ref][]*corev1.Pod{}, unmanaged: map[api.Ref]bool{}, via: map[netip.Addr]*replica{}, writes: map[string]int{},
	}
	r.network = &network{listeners: map[netip.AddrPort]*listener{}, down: map[netip.Addr]bool{}, resolve: r.backend}
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{protocol.ControllerName}, NotAfter: time.Now().Add(1000 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	r.must(err)
	r.certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	tracker := clienttesting.NewObjectTracker(scheme.Scheme, serializer.NewCodecFactory(scheme.Scheme).UniversalDecoder())
	r.api = fake.NewClientBuilder().WithObjectTracker(tracker).WithInterceptorFuncs(interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.CreateOption) error {
			return r.write(c, o, func() error { return r.create(ctx, c, o) })
		},
		Update: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.UpdateOption) error {
			return r.write(c, o, func() error { return c.Update(ctx, o) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, _ ...client.PatchOption) error {
			return r.write(c, o, func() error { return c.Patch(ctx, o, patch) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, o client.Object, _ ...client.DeleteOption) error {
			return r.write(c, o, func() error { return c.Delete(ctx, o) })
		},
	}).Build()
	t.Cleanup(func() { r.pass(time.Minute) }) // for streams to a silent host to time out
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) within(limit time.Duration, what string, holds func() bool) {
	r.Helper()
	synctest.Wait()
	for start := time.Now(); !holds(); r.pass(10 * time.Millisecond) {
		if time.Since(start) >= limit {
			r.Fatalf("not within %v: %s", limit, what)
		}
	}
}

func (r *rig) next() int {
	r.lock.Lock()
	defer r.lock.Unlock()
	r.serial++
	return r.serial
}

// create reviews tokens of the form "audience namespace pod uid".
func (r *rig) create(ctx context.Context, c client.Client, object client.Object) error {
	switch o := object.(type) {
	case *authenticationv1.TokenReview:
		if parts := strings.Split(o.Spec.Token, " "); len(parts) == 4 {
			o.Status = authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: parts[:1], User: authenticationv1.UserInfo{
				Username: accountUser + parts[1] + ":default",
				Extra:    map[string]authenticationv1.ExtraValue{extraPodName: {parts[2]}, extraPodUID: {parts[3]}},
			}}
		}
		return nil
	case *corev1.Service:
		o.Spec.ClusterIP = fmt.Sprintf("10.96.1.%d", r.next())
	}
	return c.Create(ctx, object)
}

// write counts a write, and shows it to every replica as its cache would.
func (r *rig) write(c client.Client, object client.Object, do func() error) error {
	if r.apiAway.Load() {
		return errAway
	}
	read := func() client.Object {
		stored := object.DeepCopyObject().(client.Object)
		if c.Get(context.Background(), client.ObjectKeyFromObject(object), stored) != nil {
			return nil
		}
		return stored
	}
	before := read()
	if err := do(); err != nil {
		return err
	}
	r.lock.Lock()
	r.writes[fmt.Sprintf("%T", object)]++
	r.lock.Unlock()
	r.show(before, read())
	return nil
}

func (r *rig) show(before, after client.Object) {
	for _, replica := range r.live() {
		replica.observe(before, after)
	}
}

func (r *rig) written(kind client.Object) int {
	r.lock.Lock()
	defer r.lock.Unlock()
	return r.writes[fmt.Sprintf("%T", kind)]
}

// live is the API server as a reader; r.api stands for the cache.
type live struct {
	client.Reader
	away *atomic.Bool
}

func (l live) Get(ctx context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if l.away.Load() {
		return errAway
	}
	return l.Reader.Get(ctx, key, object)
}

func (r *rig) get(name string, into client.Object) bool {
	return r.api.Get(context.Background(), client.ObjectKey{Namespace: home, Name: name}, into) == nil
}

func (r *rig) lease(ref api.Ref) *coordinationv1.Lease {
	var lease coordinationv1.Lease
	if !r.get(ref.StatsName(), &lease) {
		return nil
	}
	return &lease
}

// backend does what kube-proxy would.
func (r *rig) backend(from netip.Addr, to netip.AddrPort) netip.AddrPort {
	if replicas := r.live(); to == testController && len(replicas) > 0 {
		r.lock.Lock()
		defer r.lock.Unlock()
		at := slices.Index(replicas, r.via[from])
		if at < 0 {
			at = len(replicas) - 1
		}
		return netip.AddrPortFrom(replicas[at].Self.Addr, to.Port())
	}
	var services corev1.ServiceList
	_ = r.api.List(context.Background(), &services)
	for _, service := range services.Items {
		var slice discoveryv1.EndpointSlice
		if service.Spec.ClusterIP == to.Addr().String() && r.get(service.Name, &slice) && len(slice.Endpoints) > 0 {
			return netip.AddrPortFrom(netip.MustParseAddr(slice.Endpoints[0].Addresses[0]), uint16(*slice.Ports[0].Port))
		}
	}
	return to
}

func (r *rig) Identify(_ context.Context, namespace, name, uid string) (api.Ref, *corev1.Pod, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	for ref, pods := range r.pods {
		if pod := podByUID(pods, uid); pod != nil && pod.Name == name && pod.Namespace == namespace {
			return ref, pod, nil
		}
	}
	return api.Ref{}, nil, errors.New("no such pod")
}

func (r *rig) Managed(_ context.Context, ref api.Ref) (*workload.Managed, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	return &workload.Managed{Enabled: !r.unmanaged[ref]}, nil
}

func (r *rig) Metering(context.Context, api.Ref) (protocol.Metering, error) {
	return protocol.Metering{Interval: interval}, nil
}

func (r *rig) PodsOf(_ context.Context, ref api.Ref) ([]*corev1.Pod, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	return slices.Clone(r.pods[ref]), nil
}

type replica struct {
	*Hub
	stop, resign func()
}

func (r *rig) live() []*replica {
	r.lock.Lock()
	defer r.lock.Unlock()
	return slices.Clone(r.replicas)
}

func (r *rig) caPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.certificate.Certificate[0]})
}

func (r *rig) roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(r.caPEM())
	return pool
}

func (r *rig) startReplica() *replica {
	n := r.next()
	self := protocol.PodID{Pod: fmt.Sprint("controller-", n), Addr: netip.AddrFrom4([4]byte{10, 1, 0, byte(n)})}
	ctx, cancel := context.WithCancel(r.Context())
	started := &replica{resign: func() {}, Hub: New(Options{
		Client: r.api, Live: live{r.api, &r.apiAway}, Directory: r, Election: &runtime.Election{}, Namespace: home, Self: self,
		Certificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &r.certificate, nil },
		Roots:       r.roots, Log: zap.NewNop(), Dial: r.dialer(self.Addr),
	})}
	listener := r.listen(netip.AddrPortFrom(self.Addr, testController.Port()))
	go func() { _ = started.Serve(ctx, listener) }()
	started.stop = func() {
		cancel()
		r.lock.Lock()
		defer r.lock.Unlock()
		r.replicas = slices.DeleteFunc(r.replicas, func(other *replica) bool { return other == started })
	}
	r.lock.Lock()
	defer r.lock.Unlock()
	r.replicas = append(r.replicas, started)
	return started
}

func (r *rig) elect(winner *replica) {
	for _, replica := range r.live() {
		replica.resign()
		replica.Election.Follow(winner.Self.String())
	}
	term, resign := context.WithCancel(r.Context())
	winner.resign = resign
	winner.Election.Lead(term)
	synctest.Wait()
}

// sidecar is a pod with a real link, and a meter that says what it is told to.
type sidecar struct {
	protocol.PodID
	ref    api.Ref
	uid    string
	stop   func()
	urgent chan struct{}
	logs   *observer.ObservedLogs

	mu        sync.Mutex
	sample    protocol.Sample
	directive protocol.Directive
}

func (s *sidecar) Urgent() <-chan struct{} { return s.urgent }

func (s *sidecar) Sample() protocol.Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sample
}

func (s *sidecar) Apply(directive protocol.Directive) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.directive = directive
}

func (s *sidecar) applied() protocol.Directive {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.directive
}

func (s *sidecar) set(sample protocol.Sample) {
	s.mu.Lock()
	s.sample = sample
	s.mu.Unlock()
	signal(s.urgent)
}

func (s *sidecar) token() string {
	return strings.Join([]string{api.TokenAudience, s.ref.Namespace, s.Pod, s.uid}, " ")
}

// newPod makes a pod whose sidecar does not run yet. Its status shows no address until publish.
func (r *rig) newPod(ref api.Ref) *sidecar {
	n := r.next()
	return &sidecar{
		PodID: protocol.PodID{Pod: fmt.Sprint(ref.Name, "-", n), Addr: netip.AddrFrom4([4]byte{10, 2, byte(n >> 8), byte(n)})},
		ref:   ref, uid: fmt.Sprint("uid-", n), urgent: make(chan struct{}, 1),
	}
}

// publish puts the pod in the cache, with these addresses in its status.
func (r *rig) publish(s *sidecar, addrs ...netip.Addr) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: s.ref.Namespace, Name: s.Pod, UID: types.UID(s.uid), Annotations: map[string]string{api.Target: s.ref.Target()},
	}}
	for _, addr := range addrs {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: addr.String()})
	}
	r.lock.Lock()
	r.pods[s.ref] = append(r.pods[s.ref], pod)
	r.lock.Unlock()
	r.show(nil, pod)
}

func (r *rig) deletePod(s *sidecar) {
	r.lock.Lock()
	pod := podByUID(r.pods[s.ref], s.uid)
	r.pods[s.ref] = slices.DeleteFunc(r.pods[s.ref], func(other *corev1.Pod) bool { return other == pod })
	r.lock.Unlock()
	r.show(pod, nil)
}

func (r *rig) run(s *sidecar, via *replica) *sidecar {
	r.lock.Lock()
	r.via[s.Addr] = via
	r.lock.Unlock()
	r.setDown(s.Addr, false, false)
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan struct{})
	s.stop = func() { cancel(); <-done }
	core, logs := observer.New(zap.InfoLevel)
	s.logs = logs
	files := map[string][]byte{
		protocol.TokenFile: []byte(s.token()), protocol.CAFile: r.caPEM(), protocol.ControllerFile: []byte(testController.String() + "\n"),
	}
	go func() {
		defer close(done)
		link.Run(ctx, link.Options{
			Namespace: s.ref.Namespace, Pod: s.Pod, UID: s.uid, Addrs: []netip.Addr{s.Addr}, Log: zap.New(core), Dial: r.dialer(s.Addr),
			ReadFile: func(name string) ([]byte, error) { return files[name], nil },
			Listen: func(context.Context) (net.Listener, error) {
				return r.listen(netip.AddrPortFrom(s.Addr, protocol.PeerPort)), nil
			},
		}, s)
	}()
	return s
}

// startPods starts them together, spread over the replicas, and returns them settled with the holder first.
func (r *rig) startPods(ref api.Ref, n int) []*sidecar {
	var pods []*sidecar
	for i, replicas := 0, r.live(); i < n; i++ {
		s := r.newPod(ref)
		r.publish(s, s.Addr)
		pods = append(pods, r.run(s, replicas[i%len(replicas)]))
	}
	r.pass(5 * time.Second)
	at := r.holderAmong(pods)
	if at < 0 {
		r.Fatalf("the holder is %q", holderOf(r.lease(ref)))
	}
	pods[0], pods[at] = pods[at], pods[0]
	return pods
}

func (r *rig) holderAmong(pods []*sidecar) int {
	identity := holderOf(r.lease(pods[0].ref))
	return slices.IndexFunc(pods, func(s *sidecar) bool { return s.String() == identity })
}

// kill ends a sidecar without letting it send anything more.
func (r *rig) kill(s *sidecar) {
	r.setDown(s.Addr, true, true)
	s.stop()
}

func (r *rig) streams(ref api.Ref) (n int) {
	for _, replica := range r.live() {
		replica.mu.Lock()
		if w := replica.workloads[ref]; w != nil {
			n += len(w.streams)
		}
		replica.mu.Unlock()
	}
	return n
}

// known is the condition that the replica has, from each pod, a sample taken from now on.
func known(by *replica, pods []*sidecar) func() bool {
	since := time.Now()
	return func() bool {
		samples := by.Samples(pods[0].ref)
		return !slices.ContainsFunc(pods, func(s *sidecar) bool { return samples[s.uid].At.Before(since) })
	}
}

// settles waits for one of the pods to hold the Lease, with the only stream, and for all to be heard.
func (r *rig) settles(limit time.Duration, by *replica, pods []*sidecar) {
	r.Helper()
	flowing := known(by, pods)
	r.within(limit, "one holder, one stream, and stats from every pod", func() bool {
		return r.holderAmong(pods) >= 0 && r.streams(pods[0].ref) == 1 && flowing()
	})
}
