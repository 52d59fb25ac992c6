package blockers

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/test/fakeclock"
)

const toGateway = "{name: public, namespace: edge}"

func gatewayRoute(version, kind, namespace, parent, backend string) string {
	return manifest(gatewayGroup+"/"+version, kind, "name: site, namespace: "+namespace,
		"parentRefs: ["+parent+"], rules: [{}, {backendRefs: [{"+backend+"}]}]")
}

func TestGatewayControllers(t *testing.T) {
	const contour = "projectcontour.io/gateway-controller"
	route := gatewayRoute("v1", "HTTPRoute", "shop", "{name: gone}, "+toGateway, "name: web, port: 80")
	gateway := manifest(gatewayGroup+"/v1", "Gateway", "name: public, namespace: edge", "gatewayClassName: main")
	for _, c := range []struct{ controller, release, want string }{
		{"traefik.io/gateway-controller", "", ""},
		{"gateway.nginx.org/nginx-gateway-controller", "", ""},
		{contour, "", "HTTPRoute site puts it behind Contour, which reads only Endpoints before 1.29; run a later release, " +
			"and give it in the label app.kubernetes.io/version of GatewayClass main"},
		{contour, "v1.29.0", ""},
		{"haproxy-ingress.github.io/controller", "0.15", "before 0.16; run a later release"},
	} {
		class := manifest(gatewayGroup+"/v1", "GatewayClass", "name: main, labels: {"+versionLabel+": '"+c.release+"'}",
			"controllerName: "+c.controller)
		if got := problemOf(t, route, gateway, class); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s %s: got %q, want %q", c.controller, c.release, got, c.want)
		}
	}
}

// tcpRouteCluster is a cache in which only the TCPRoute's definition can be installed.
type tcpRouteCluster struct {
	cache.Cache
	mu sync.Mutex
	// served is the version that is installed, if any, and generation that of the definition.
	served     string
	generation int64
	watched    []string
	requests   int
}

func tcpRouteVersion(object client.Object) string {
	switch object.(type) {
	case *foreign[tcpRoute]:
		return "v1"
	case *foreign[alphaTCPRoute]:
		return "v1alpha2"
	}
	return ""
}

func (c *tcpRouteCluster) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if definition, is := object.(*apiextensionsv1.CustomResourceDefinition); is && c.served != "" && key.Name == "tcproutes."+gatewayGroup {
		definition.Generation = c.generation
		return nil
	}
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func (c *tcpRouteCluster) IndexField(_ context.Context, object client.Object, _ string, _ client.IndexerFunc) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests++
	if version := tcpRouteVersion(object); version != "" && version != c.served {
		return &meta.NoKindMatchError{}
	} else if version != "" {
		c.watched = append(c.watched, version)
	}
	return nil
}

func (*tcpRouteCluster) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	return emptyInformer{}, nil
}

type emptyInformer struct{ cache.Informer }

func (emptyInformer) AddEventHandler(toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return nil, nil
}

func (c *tcpRouteCluster) RemoveInformer(_ context.Context, object client.Object) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watched = slices.DeleteFunc(c.watched, func(version string) bool { return version == tcpRouteVersion(object) })
	return nil
}

func TestAKindIsWatchedWhileItIsInstalledInTheVersionThatIsServed(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		cluster := &tcpRouteCluster{}
		var changes atomic.Int32
		_, follow, err := WatchIngresses(t.Context(), cluster, "lull-system", func(string) { changes.Add(1) })
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if err := follow(t.Context()); err != nil {
				t.Error(err)
			}
		}()
		for _, step := range []struct {
			served   string
			requests int
			changes  int32
		}{{"", 0, 0}, {"v1alpha2", 2, 1}, {"v1alpha2", 1, 0}, {"v1", 1, 1}, {"", 0, 1}} {
			changes.Store(0)
			cluster.mu.Lock()
			cluster.served, cluster.generation, cluster.requests = step.served, cluster.generation+1, 0
			cluster.mu.Unlock()
			time.Sleep(time.Hour + time.Second)
			synctest.Wait()
			if strings.Join(cluster.watched, ",") != step.served || cluster.requests != step.requests || changes.Load() != step.changes {
				t.Errorf("with %q served, it watches %q after %d requests, and reports %d changes", step.served, cluster.watched,
					cluster.requests, changes.Load())
			}
		}
	})
}
