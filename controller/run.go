package controller

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/go-logr/zapr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/activator"
	"lull.dev/lull/controller/internal/addons/external"
	"lull.dev/lull/controller/internal/addons/neg"
	"lull.dev/lull/controller/internal/addons/openshift"
	"lull.dev/lull/controller/internal/autoscale"
	"lull.dev/lull/controller/internal/routing"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/controller/internal/sleep"
	"lull.dev/lull/controller/internal/stats"
	"lull.dev/lull/controller/internal/wake"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/internal/netpol"
	"lull.dev/lull/internal/workload"
)

// replica is what all the parts of one process share.
type replica struct {
	Config
	mgr      *healthManager
	view     *workload.View
	events   record.EventRecorder
	election *runtime.Election
	owner    metav1.OwnerReference
	beacon   *routing.Beacon
}

// Run is one replica. When stop ends it gives up the lead at once, but goes on waking and forwarding until
// no client depends on it.
func Run(stop context.Context, config Config) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	r, err := newReplica(ctx, config)
	if err != nil {
		return err
	}
	holding, err := r.assemble(ctx)
	if err != nil {
		return fmt.Errorf("set up the controller: %w", err)
	}
	lock, err := runtime.NewLock(config.API, config.Namespace, config.Self.String(), r.owner)
	if err != nil {
		return err
	}
	// The manager starts this once the caches are full: a leader with a half-filled cache would undo what it cannot see.
	if err := r.mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		campaign, resign := context.WithCancel(ctx)
		defer context.AfterFunc(stop, resign)()
		return r.election.Run(campaign, lock)
	})); err != nil {
		return err
	}
	defer context.AfterFunc(stop, func() {
		defer cancel()
		r.drain(ctx, holding)
	})()
	return r.mgr.Start(ctx)
}

func newReplica(ctx context.Context, config Config) (r *replica, err error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	r = &replica{Config: config, election: &runtime.Election{}}
	if r.mgr, err = config.newManager(); err != nil {
		return nil, err
	}
	if r.view, err = config.newView(r.mgr.GetCache(), r.mgr.GetAPIReader(), r.mgr.GetClient()); err != nil {
		return nil, err
	}
	if r.events, err = config.newRecorder(ctx, r.mgr.GetScheme()); err != nil {
		return nil, err
	}
	if r.owner, err = config.configMap(ctx, r.view.Live); err != nil {
		return nil, err
	}
	r.beacon = routing.NewBeacon(routing.BeaconOptions{
		View: r.view, Client: r.mgr.GetClient(), Owner: r.owner, Self: config.Self, Off: !config.RoutingProof, Dial: routing.DialBeacon,
		Log: zapr.NewLogger(config.Log.Named("beacon")),
	})
	// Nodes have no watcher, and a first read would wait for their cache.
	if _, err := r.mgr.GetCache().GetInformer(ctx, &corev1.Node{}); err != nil {
		return nil, fmt.Errorf("watch nodes: %w", err)
	}
	return r, errors.Join(workload.Index(ctx, r.mgr.GetFieldIndexer()), workload.IndexAPICallers(ctx, r.mgr.GetFieldIndexer()))
}

func (r *replica) assemble(ctx context.Context) (*activator.Activator, error) {
	hub, err := r.addStats()
	if err != nil {
		return nil, err
	}
	publisher, unidler, err := r.addRouting(ctx)
	if err != nil {
		return nil, err
	}
	waker := &wake.Waker{View: r.view, Events: r.events, EarlyReady: func(ref api.Ref) bool { return len(hub.EarlyReady(ref)) > 0 }}
	policies := netpol.NewChecker(r.view.Cache, r.view.PodByIP, r.Namespace, [2]int32{r.ActivatorPorts.First, r.ActivatorPorts.Last})
	policies.Unenforced = r.IgnoreNetworkPolicy
	backing := &activator.Backing{View: r.view, Hub: hub, Waker: waker, Policies: policies, Unidler: unidler, Events: r.events,
		WaitingPage: r.WaitingPage}
	holding := activator.New(ctx, backing, r.MaxHeld, r.Log.Named("activator"))
	hub.OnEarlyReady(func(ref api.Ref) { holding.Kick(ref.Namespace) })
	if r.RoutingProof {
		publisher.Arrives = holding.Ports.Arrives
	}

	podMetrics, err := metricsclient.NewForConfig(r.API)
	if err != nil {
		return nil, fmt.Errorf("make the metrics API's client: %w", err)
	}
	autoscaler := autoscale.New(autoscale.Options{View: r.view, Stats: hub, Client: r.mgr.GetClient(), Events: r.events,
		Log: r.Log.Named("autoscale")})
	placeholders := &routing.Placeholders{
		View: r.view, Client: r.mgr.GetClient(), Chart: r.Placeholder, DNSTTL: r.DNSTTL, Log: zapr.NewLogger(r.Log.Named("placeholders")),
	}
	sleeper := &sleep.Reconciler{
		View: r.view, Client: r.mgr.GetClient(), Election: r.election, Hub: hub, Beacon: r.beacon, Autoscaler: autoscaler,
		Waker: waker, Policies: policies, Events: r.events, Paused: r.Paused, Grace: r.RoutingGrace,
		Log:      zapr.NewLogger(r.Log.Named("sleep")),
		Usage:    &sleep.CPUReader{Client: podMetrics},
		StandIns: routing.NewStandIns(publisher, placeholders), Activator: publisher, PlaceholdersAllowed: placeholders.Allowed(),
	}
	finder, followReaders, err := blockers.WatchIngresses(ctx, r.mgr.GetCache(), r.Namespace, sleeper.RecheckIn)
	if err != nil {
		return nil, err
	}
	sleeper.Ingresses = finder
	return holding, errors.Join(
		backing.ServePlaceholders(ctx, r.mgr.GetCache(), r.mgr.GetClient(), r.DNSTTL),
		holding.Follow(ctx, r.mgr),
		r.mgr.Add(manager.RunnableFunc(followReaders)),
		r.mgr.Add(r.election.While(autoscaler.Run)),
		sleeper.SetupWithManager(ctx, r.mgr),
		r.mendRestored(),
		r.mgr.serveHealth(routing.PeerHandler(r.isReplica, holding.Serves)),
		ctrlmetrics.Registry.Register(runtime.SleeperCollector{Cache: r.view.Cache,
			Leading: func() bool { return r.election.Leadership().Leading() }}),
	)
}

func (r *replica) isReplica(ctx context.Context, addr netip.Addr) bool {
	pods, _ := r.view.Controllers(ctx) // with an error nobody is
	return slices.Contains(workload.Addrs(pods...), addr)
}

// addStats adds the sidecars' listener, and the certificate by which they know it.
func (r *replica) addStats() (*stats.Hub, error) {
	rotator, err := stats.SetupCertificate(r.mgr,
		stats.CertificateConfig{Certs: r.Certs, Namespace: r.Namespace, Owner: r.owner, Election: r.election, Log: r.Log.Named("certs")})
	if err != nil {
		return nil, err
	}
	hub := stats.New(stats.Options{
		Client: r.mgr.GetClient(), Live: r.view.Live, Directory: r.view, Election: r.election, Namespace: r.Namespace, Owner: r.owner,
		Self: r.Self, Addr: ":9444", Certificate: rotator.GetCertificate, Log: r.Log.Named("stats"),
		Roots: func() *x509.CertPool {
			roots := x509.NewCertPool()
			bundle, _ := rotator.Bundle()
			roots.AppendCertsFromPEM(bundle)
			return roots
		},
	})
	return hub, errors.Join(hub.SetupWithManager(r.mgr), r.mgr.AddReadyzCheck("stats", hub.Ready))
}

// addRouting adds all that writes EndpointSlices and NEGs. The Unidler is nil unless it is asked for.
func (r *replica) addRouting(ctx context.Context) (publisher *routing.Publisher, unidler *openshift.Unidler, err error) {
	groups, err := neg.Setup(r.mgr, r.NEG, neg.Deps{Election: r.election, View: r.view, Events: r.events, Log: r.Log.Named("neg")})
	if err != nil {
		return nil, nil, err
	}
	if r.OpenShift {
		if unidler, err = openshift.Setup(r.mgr, openshift.Deps{Election: r.election, View: r.view, Events: r.events}); err != nil {
			return nil, nil, err
		}
	}
	publisher = &routing.Publisher{
		View: r.view, Client: r.mgr.GetClient(), Election: r.election, Ports: r.ActivatorPorts, PortsPerNamespace: r.PortsPerNamespace,
		NEGs: groups.Routing, IdledElsewhere: unidler.Idled, Log: zapr.NewLogger(r.Log.Named("slices")),
	}
	unidler.OnChange(publisher.Enqueue)
	return publisher, unidler, errors.Join(
		publisher.SetupWithManager(ctx, r.mgr),
		r.mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return routing.ServeBeacon(ctx, "") })),
		r.mgr.Add(manager.RunnableFunc(r.beacon.Run)),
		r.mgr.Add(r.election.While(r.beacon.Lead)),
		external.Setup(r.mgr, r.External, external.Deps{Election: r.election, View: r.view, Events: r.events, Log: r.Log.Named("external")}),
	)
}
