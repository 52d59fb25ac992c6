package blockers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/syncmap"
)

const (
	// byService indexes an object by the Services that it leads to, as namespace/name.
	byService = "service"
	// discoveryPeriod is how often Lull looks for newly installed kinds, and syncTimeout how long it waits for one's objects.
	discoveryPeriod = 2 * time.Second
	syncTimeout     = time.Minute
)

// IngressFinding describes the ingress controllers and load balancers in front of a Service. The zero value means that
// there is none, or that all can reach the activator.
type IngressFinding struct {
	problem problem
	// evenWithPlaceholder says that a placeholder would have the problem too.
	evenWithPlaceholder bool
	// balanced says that one is a cloud's load balancer, which must find a backend healthy before it sends clients there.
	balanced bool
}

// IngressFinder reads what stands in front of Services: Ingresses, the Gateway API's routes, and the like of other projects. It lists
// the ways in, and recognises the controllers that would not follow a Service to the activator. docs/reference/other-tools.md lists them.
// A nil finder finds only what the Service itself shows.
type IngressFinder struct {
	objects client.Reader
	// home is Lull's namespace.
	home string
	// readable has the versions in which each kind can be read. It lacks a kind that is known not to be installed.
	readable syncmap.Map[*kind, []*kindVersion]
	// changed is set by WatchIngresses.
	changed func(namespace string)
}

// NewIngressFinder is for a client that can be indexed at once, and that gives a NoMatch error for a kind that is not installed.
func NewIngressFinder(ctx context.Context, objects client.Reader, indexer client.FieldIndexer, home string) (*IngressFinder, error) {
	f := &IngressFinder{objects: objects, home: home}
	for _, k := range kinds {
		for _, v := range k.versions {
			if err := indexer.IndexField(ctx, v.object(), byService, serviceKeys); err != nil {
				return nil, fmt.Errorf("index %s by Service: %w", k.Kind, err)
			}
		}
		f.readable.Store(k, k.versions)
	}
	return f, nil
}

// WatchIngresses is for a cache that has yet to start. Another project's kind counts only once follow has found it installed and
// has read it, since a kind that cannot be read must not hold up decisions. One that is absent costs no request.
//
// changed, which must not block, is called with each namespace whose findings may have changed, or with an empty one for all.
func WatchIngresses(
	ctx context.Context, objects cache.Cache, home string, changed func(namespace string),
) (f *IngressFinder, follow func(context.Context) error, err error) {
	f = &IngressFinder{objects: objects, home: home, changed: changed}
	if err = f.inform(ctx, objects, &networkingv1.IngressClass{}, false); err == nil {
		err = f.watch(ctx, objects, ingressKind, ingressKind.versions)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("watch Ingresses: %w", err)
	}
	return f, func(ctx context.Context) error {
		// followed has the generation of each marker when its kind was last watched. A new one may serve other versions.
		followed := map[*kind]int64{}
		for ticks := time.Tick(discoveryPeriod); ; {
			for _, k := range kinds {
				if k.marker == nil {
					continue
				}
				marker := k.marker()
				generation, watched := followed[k]
				switch installed := objects.Get(ctx, client.ObjectKeyFromObject(marker), marker, client.UnsafeDisableDeepCopy) == nil; {
				case !installed && watched:
					delete(followed, k)
					_ = f.watch(ctx, objects, k, nil) // With no version to try, it cannot fail.
				case installed && (!watched || generation != marker.GetGeneration()):
					if followed[k] = marker.GetGeneration(); f.watch(ctx, objects, k, k.versions) != nil { // The informer logs why.
						delete(followed, k)
					}
				}
			}
			select {
			case <-ticks:
			case <-ctx.Done():
				return nil
			}
		}
	}, nil
}

// watch reads a kind in the first of these versions that is served, and stops reading it in any other.
func (f *IngressFinder) watch(ctx context.Context, objects cache.Cache, k *kind, versions []*kindVersion) (err error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	before, _ := f.readable.Load(k)
	var chosen []*kindVersion
	for _, v := range versions {
		if err = nil; !slices.Contains(before, v) {
			if err = objects.IndexField(ctx, v.object(), byService, serviceKeys); err == nil {
				err = f.inform(ctx, objects, v.object(), slices.Contains(frontKinds, k))
			}
		}
		if err == nil {
			chosen = []*kindVersion{v}
			break
		}
	}
	if f.readable.Store(k, chosen); !slices.Equal(before, chosen) {
		f.changed(metav1.NamespaceAll)
	}
	for _, v := range k.versions {
		if !slices.Contains(chosen, v) {
			_ = objects.RemoveInformer(ctx, v.object()) // It fails only where there is none.
		}
	}
	return err
}

// inform reports the changes to a kind's objects. One that is in front of Services concerns only their namespaces.
func (f *IngressFinder) inform(ctx context.Context, objects cache.Cache, kind client.Object, isFront bool) error {
	informer, err := objects.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	report := func(cached any) {
		object, known := cached.(client.Object) // A deletion that the watch has missed comes as another type.
		if !known || !isFront {
			f.changed(metav1.NamespaceAll)
			return
		}
		for _, b := range backendsOf(object) {
			f.changed(b.service.Namespace)
		}
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: report, DeleteFunc: report, UpdateFunc: func(old, current any) { report(old); report(current) },
	})
	return err
}

// list gives the objects of a kind, and says whether that is installed.
func (f *IngressFinder) list(ctx context.Context, k *kind, options ...client.ListOption) (_ []client.Object, installed bool, _ error) {
	versions, _ := f.readable.Load(k)
	for _, v := range versions {
		ctx, cancel := context.WithTimeout(ctx, syncTimeout) // A cache would wait for ever for a kind that has just been removed.
		list := v.list()
		err := f.objects.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
		if cancel(); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, false, fmt.Errorf("list the objects of kind %s: %w", k.Kind, err)
		}
		var objects []client.Object
		err = meta.EachListItem(list, func(item runtime.Object) error {
			objects = append(objects, item.(client.Object))
			return nil
		})
		return objects, true, err
	}
	return nil, false, nil
}

// get reads one object of a kind that has one version, and reports whether there is such an object.
func (f *IngressFinder) get(ctx context.Context, k *kind, key client.ObjectKey, into client.Object) (found bool, err error) {
	if versions, _ := f.readable.Load(k); len(versions) == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	if err = f.objects.Get(ctx, key, into, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
		return false, fmt.Errorf("read %s %s: %w", k.Kind, key.Name, err)
	}
	return err == nil, nil
}

// front is an object that leads to a Service.
type front struct {
	kind   *kind
	object client.Object
	// ports are those of the Service that it leads to.
	ports []corev1.ServicePort
}

// fronts lists the objects that lead to the Service, and says whether Istio is installed. It passes over a kind that cannot be read.
func (f *IngressFinder) fronts(ctx context.Context, service *corev1.Service) (all []front, istio bool, errs error) {
	if f == nil {
		return nil, false, nil
	}
	leadingToIt := client.MatchingFields{byService: client.ObjectKeyFromObject(service).String()}
	grants, _, errs := f.list(ctx, grantKind, client.InNamespace(service.Namespace))
	for _, k := range frontKinds {
		for _, namespace := range namespacesThatMayRoute(grants, k, service) {
			objects, installed, err := f.list(ctx, k, client.InNamespace(namespace), leadingToIt)
			errs, istio = errors.Join(errs, err), istio || installed && k == destinationRuleKind
			for _, object := range objects {
				all = append(all, front{k, object, portsOf(service, backendsOf(object))})
			}
		}
	}
	if errs != nil {
		errs = fmt.Errorf("look for what leads to Service %s: %w", service.Name, errs)
	}
	return all, istio, errs
}

// Find gives one finding for all that is in front of the Service. Of several problems, it always gives the same. With an error, it
// gives what it has found in the objects that it could read.
func (f *IngressFinder) Find(ctx context.Context, service *corev1.Service) (IngressFinding, error) {
	all := gkeGroups(service)
	fronts, istio, errs := f.fronts(ctx, service)
	for _, in := range fronts {
		var found IngressFinding
		var err error
		switch {
		case in.kind == ingressKind:
			found, err = f.ingressProblem(ctx, in, service)
		case in.kind.Group == gatewayGroup:
			found, err = f.gatewayProblem(ctx, in, service)
		default:
			found = specOf(in.object).finding()
		}
		if found.problem.found() {
			found.problem.cause = in.wayIn(service).String() + " " + found.problem.cause
		}
		all.add(found)
		errs = errors.Join(errs, err)
	}
	if istio {
		all.add(IngressFinding{problem: f.meshClients(ctx, service)})
	}
	return all, errs
}

// add keeps the graver problem, or else the first in the alphabet, so that the order of a list does not change the message.
func (f *IngressFinding) add(other IngressFinding) {
	f.balanced = f.balanced || other.balanced
	preferred := other.evenWithPlaceholder
	if other.evenWithPlaceholder == f.evenWithPlaceholder {
		preferred = other.problem.String() < f.problem.String()
	}
	if other.problem.found() && (!f.problem.found() || preferred) {
		f.problem, f.evenWithPlaceholder = other.problem, other.evenWithPlaceholder
	}
}

func gkeGroups(service *corev1.Service) IngressFinding {
	var status struct {
		Groups map[string]string `json:"network_endpoint_groups"`
	}
	text := service.Annotations["cloud.google.com/neg-status"]
	unreadable := text != "" && json.Unmarshal([]byte(text), &status) != nil
	delete(status.Groups, "0") // That group is an L4 load balancer's, whose endpoints are nodes.
	if !unreadable && len(status.Groups) == 0 {
		return IngressFinding{}
	}
	return IngressFinding{balanced: true, problem: problem{
		"GKE's own controller keeps its NEGs, and may not attach the activator", "ask for them with " + api.NEG + " instead",
	}}
}
