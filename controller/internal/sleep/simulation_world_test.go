package sleep

import (
	"context"
	"crypto/ed25519"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/internal/protocol"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
)

const (
	tick          = 100 * time.Millisecond
	lullNamespace = "lull-system"
)

var (
	web = client.ObjectKey{Namespace: clustertest.Shop, Name: "web"}
	// entrances are the ways to the workload: two ports of one Service, and another Service.
	entrances         = []entrance{{"web", "10.96.0.1", "http", 80}, {"web", "10.96.0.1", "admin", 81}, {"internal", "10.96.0.2", "http", 80}}
	theBeacon         = entrance{service: "lull-beacon"}
	workloadPods      = netip.MustParsePrefix("10.244.1.0/24")
	controllerService = netip.MustParseAddrPort("10.96.0.10:9444")
	podPorts          = map[string]int32{"http": 8080, "admin": 9090}
)

type entrance struct {
	service, clusterIP, port string
	number                   int32
}

// world is Kubernetes around one workload and any workers of its group: the controllers, the kubelets and three nodes' proxies.
type world struct {
	// ctx ends with the history.
	ctx context.Context
	api *clustertest.API
	dice
	network     clustertest.Network
	certificate tls.Certificate
	// operated says that an operator runs the workload, and that Lull patches the operator's object.
	operated bool

	mu           sync.Mutex // covers the rest
	pods         []*process
	placeholders []*placeholderProcess
	// exited has the addresses of the placeholders that have gone.
	exited  []netip.Addr
	started int
	proxies [3]nodeProxy
	// The ReplicaSet's and the slices' controllers look again at these times.
	replicasAt, slicesAt time.Time
	// later is what is on its way. It arrives in order of time, and so not in the order of sending.
	later []arrival
	// cutTill is when the pods can reach the controller again.
	cutTill time.Time
	// disturbed says that faults are being thrown.
	disturbed   bool
	controllers []*controllerPod
	// keeps is nil for kube-proxy. Another network's gives the backends that it uses, of all that the slices list.
	keeps func([]routing.Backend) []routing.Backend
	// isolated is a controller's pod that cannot reach the workload's.
	isolated string
	// meter, if set, stands for callers that the history does not play. It runs under mu.
	meter  func(*process, *protocol.Sample)
	faults []string
	// trace has the controller's decisions, the faults that were thrown and the pods' readiness, to explain a failure.
	trace string
}

// nodeProxy routes by the slices that it saw at its last sync.
type nodeProxy struct {
	slices         []*discoveryv1.EndpointSlice
	synced, syncAt time.Time
}

type arrival struct {
	at time.Time
	do func()
}

type dice struct {
	lock   sync.Mutex
	random *rand.Rand
}

func (d *dice) below(n int) int {
	d.lock.Lock()
	defer d.lock.Unlock()
	return d.random.IntN(n)
}

func (d *dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.below(int(limit))) }

// every is true about once in so long.
func (d *dice) every(period time.Duration) bool { return d.upTo(period) < tick }

func (w *world) init(seed uint64) {
	w.random, w.network.Delay = rand.New(rand.NewPCG(seed, 0)), w.delay
	deployment := clustertest.Deployment(web.Name, int32(1+w.below(2)), nil)
	deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: "app", Ports: []corev1.ContainerPort{
		{Name: "http", ContainerPort: podPorts["http"]}, {Name: "admin", ContainerPort: podPorts["admin"]},
	}}}
	w.api = clustertest.NewAPI(namespace.DeepCopy(), deployment,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: lullNamespace, Name: workload.ConfigMapName}})
	for node := range w.proxies {
		w.api.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", node)}, Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("10.240.0.", node)}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}})
	}
	for _, name := range []string{"web", "internal"} {
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: name},
			Spec: corev1.ServiceSpec{Selector: deployment.Spec.Template.Labels}}
		for _, e := range entrances {
			if e.service == name {
				service.Spec.ClusterIP = e.clusterIP
				service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: e.port, Port: e.number, TargetPort: intstr.FromString(e.port)})
			}
		}
		w.api.Put(service)
	}
}

func (w *world) deployment() *appsv1.Deployment {
	all := clustertest.All[*appsv1.Deployment](w.api)
	return all[slices.IndexFunc(all, func(d *appsv1.Deployment) bool { return d.Name == web.Name })]
}

func (w *world) podsOf(name string) []*process {
	return slices.DeleteFunc(slices.Clone(w.pods), func(p *process) bool { return p.Labels["app"] != name })
}

func (w *world) with(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// The methods below need mu.

func (w *world) after(limit time.Duration, do func()) {
	w.later = append(w.later, arrival{time.Now().Add(w.upTo(limit)), do})
}

func (w *world) notef(format string, args ...any) {
	w.trace += time.Now().Format("04:05.0 ") + fmt.Sprintf(format, args...) + "\n"
}

func (w *world) failf(format string, args ...any) {
	w.faults = append(w.faults, time.Now().Format("at 04:05.0: ")+fmt.Sprintf(format, args...))
}

// advance moves on by one tick.
func (w *world) advance() {
	now := time.Now()
	waiting := w.later
	w.later = nil
	slices.SortStableFunc(waiting, func(a, b arrival) int { return a.at.Compare(b.at) })
	for _, a := range waiting {
		if a.at.After(now) {
			w.later = append(w.later, a)
		} else {
			a.do()
		}
	}
	if !now.Before(w.replicasAt) {
		w.replicasAt = now.Add(w.upTo(700 * time.Millisecond))
		w.operate()
		w.followDeletions(now)
		for _, deployment := range clustertest.All[*appsv1.Deployment](w.api) {
			w.followReplicas(deployment, now)
		}
		w.runPlaceholders(now)
	}
	if !now.Before(w.slicesAt) {
		w.slicesAt = now.Add(w.upTo(500 * time.Millisecond))
		w.writeSlices()
	}
	for _, p := range w.pods {
		w.probe(&p.podState, now.After(p.listensAt) && now.After(p.drainTill), now)
	}
	for _, p := range w.placeholders {
		w.probe(&p.podState, p.config != nil && !p.leaving, now)
	}
	for i := range w.proxies {
		if p := &w.proxies[i]; !now.Before(p.syncAt) {
			*p = nodeProxy{slices: clustertest.All[*discoveryv1.EndpointSlice](w.api), synced: now, syncAt: now.Add(w.upTo(grace - 2*tick))}
		}
	}
}

func (w *world) writeSlices() {
	stored := clustertest.All[*discoveryv1.EndpointSlice](w.api)
	for _, service := range clustertest.All[*corev1.Service](w.api) {
		if service.Spec.Selector == nil {
			continue
		}
		slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
			Namespace: web.Namespace, Name: service.Name + "-pods", Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
		}}
		for _, port := range service.Spec.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(port.Name), Port: new(podPorts[port.Name])})
		}
		for _, pod := range clustertest.All[*corev1.Pod](w.api) {
			if pod.Labels["app"] == web.Name && len(pod.Status.PodIPs) > 0 {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{pod.Status.PodIPs[0].IP}, Conditions: discoveryv1.EndpointConditions{Ready: new(workload.Ready(pod))},
					TargetRef: &corev1.ObjectReference{Name: pod.Name, UID: pod.UID},
				})
			}
		}
		if !slices.ContainsFunc(stored, func(s *discoveryv1.EndpointSlice) bool {
			return s.Name == slice.Name && reflect.DeepEqual(s.Endpoints, slice.Endpoints)
		}) {
			w.api.Put(slice)
		}
	}
}

// backends are those between which a node's proxy chooses.
func (w *world) backends(node int, e entrance) []routing.Backend {
	own := slices.DeleteFunc(slices.Clone(w.proxies[node].slices), func(s *discoveryv1.EndpointSlice) bool {
		return s.Labels[discoveryv1.LabelServiceName] != e.service
	})
	listed := routing.Backends(own, e.port)
	if w.keeps != nil && len(listed) > 0 {
		listed = w.keeps(listed)
	}
	return slices.DeleteFunc(listed, func(b routing.Backend) bool { return !b.Ready })
}

// route is where a node's proxy sends one connection.
func (w *world) route(node int, e entrance) (backend routing.Backend, found bool) {
	ready := w.backends(node, e)
	if len(ready) == 0 {
		return backend, false
	}
	return ready[w.below(len(ready))], true
}

// runs reports whether a workload's pod or a placeholder has the address.
func (w *world) runs(addr netip.Addr) bool {
	return slices.ContainsFunc(w.pods, func(p *process) bool { return p.addr == addr }) ||
		slices.ContainsFunc(w.placeholders, func(p *placeholderProcess) bool { return p.addr == addr })
}

// serve starts a request at a pod, and reports whether the pod is there.
func (w *world) serve(e entrance, address netip.AddrPort) bool {
	if int32(address.Port()) != podPorts[e.port] {
		w.failf("a request for port %s arrived at %s", e.port, address)
	}
	i := slices.IndexFunc(w.pods, func(p *process) bool { return p.addr == address.Addr() })
	if i < 0 {
		return false
	}
	takes := time.Duration(0)
	if w.below(3) == 0 {
		takes = w.upTo(10 * time.Second)
	}
	if end := time.Now().Add(takes); end.After(w.pods[i].busyTill) {
		w.pods[i].busyTill = end
	}
	return true
}

// delay is the network's. A cut holds back all that a workload's pod sends or is sent, and now and then one packet is late.
func (w *world) delay(from, to netip.Addr) (delay time.Duration) {
	w.with(func() {
		if delay = w.upTo(tick / 5); w.disturbed && w.below(10) == 0 {
			delay = w.upTo(time.Second)
		}
		if workloadPods.Contains(from) || workloadPods.Contains(to) {
			delay += max(0, time.Until(w.cutTill))
		}
	})
	return delay
}

// dialer leads the controller's Service to any replica that runs.
func (w *world) dialer(from netip.Addr) protocol.DialFunc {
	return func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
		if to == controllerService {
			w.with(func() { to = netip.AddrPortFrom(workload.Addrs(w.controllers[w.below(2)].Pod)[0], to.Port()) })
		}
		return w.network.Dial(from, to)
	}
}

// filesOf reads what Lull mounts in a pod.
func (w *world) filesOf(pod *corev1.Pod) func(string) ([]byte, error) {
	files := map[string][]byte{
		protocol.TokenFile: []byte(clustertest.Token(pod)), protocol.ControllerFile: []byte(controllerService.String()),
		protocol.CAFile: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.certificate.Certificate[0]}),
	}
	return func(name string) ([]byte, error) { return files[name], nil }
}

func newCertificate() (tls.Certificate, error) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{DNSNames: []string{protocol.ControllerName}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(cryptorand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
