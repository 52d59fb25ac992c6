package routing

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/clustertest"
)

func TestAServiceGetsAllItsPortsOrNone(t *testing.T) {
	service := func(name string, ports int) *corev1.Service {
		s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: clustertest.Shop, Name: name}}
		for i := range ports {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Port: int32(80 + i)})
		}
		return s
	}
	wide, narrow := service("wide", 4), service("narrow", 3)
	view, kube := clustertest.New(t, wide, narrow)
	p := &Publisher{
		View: view, Client: kube, Election: &runtime.Election{}, Ports: PortRange{20000, 20009},
		NEGs:           noNEGs,
		IdledElsewhere: func(*corev1.Service) bool { return false },
		ports:          allocator{share: 3},
	}
	p.replicas.Store(&[]replica{})
	p.Election.Lead(t.Context())
	web := clustertest.Ref("web")
	p.Demand(web, Demand{"narrow": Always, "wide": Always})
	var told []api.Ref
	p.OnFailure(func(ref api.Ref) { told = append(told, ref) })

	if _, err := p.Reconcile(t.Context(), client.ObjectKeyFromObject(wide)); err == nil || p.isPublished(t.Context(), wide) {
		t.Errorf("a Service over the share was published: %v", err)
	}
	progress, _ := p.readProgress(t.Context(), wide, &workload.Subject{Managed: &workload.Managed{Workload: &workload.Workload{Ref: web}}})
	if awaited := progress.Publishing.String(); !strings.Contains(awaited, "more than its 3 ports") {
		t.Errorf("the wait does not name its cause: %q", awaited)
	}
	if _, err := p.Reconcile(t.Context(), client.ObjectKeyFromObject(narrow)); err != nil || !p.isPublished(t.Context(), narrow) {
		t.Errorf("a Service within the share was not published: %v", err)
	}
	if !slices.Equal(told, []api.Ref{web}) {
		t.Errorf("the one failure was told to %v", told)
	}
}

func TestTheActivatorStaysUntilEveryDeclaredPortIsServed(t *testing.T) {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: clustertest.Shop, Name: "both"}}
	objects := []client.Object{service}
	for _, name := range []string{"quick", "slow", "undeclared"} {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: name, TargetPort: intstr.FromString(name)})
		workload := clustertest.Deployment(name, 1, nil)
		workload.Spec.Template.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: name, ContainerPort: 8080}}}}
		objects = append(objects, workload)
	}
	view, kube := clustertest.New(t, objects...)
	p := &Publisher{View: view, Election: &runtime.Election{}, NEGs: noNEGs}
	for _, name := range []string{"quick", "slow"} {
		if p.served(t.Context(), service, []api.Ref{clustertest.Ref("quick"), clustertest.Ref("slow")}) {
			t.Errorf("it counts as served before port %s is", name)
		}
		if err := kube.Create(t.Context(), &discoveryv1.EndpointSlice{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: clustertest.Shop, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
			},
			Ports:     []discoveryv1.EndpointPort{{Name: &name, Port: new(int32(8080))}},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}},
		}); err != nil {
			t.Fatal(err)
		}
	}
	if !p.served(t.Context(), service, []api.Ref{clustertest.Ref("quick"), clustertest.Ref("slow")}) {
		t.Error("it waits for a port that none of its workloads has")
	}
}

func noNEGs(*corev1.Service) Balancing {
	return NotBalanced
}
