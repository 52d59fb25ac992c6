package endpoints

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/controller/internal/clustertest"
	"lull.dev/lull/controller/internal/route"
	"lull.dev/lull/controller/leader"
	"lull.dev/lull/controller/neg"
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
		View: view, Client: kube, Election: &leader.Election{}, Ports: PortRange{20000, 20009},
		NEGs: func(*corev1.Service) neg.Routing {
			return neg.Routing{Activator: true, Pods: true, PodsGone: true}
		},
		IdledElsewhere: func(*corev1.Service) bool { return false },
		ports:          allocator{share: 3},
	}
	p.replicas.Store(&[]replica{})
	p.Election.Lead(t.Context())
	web := clustertest.Ref("web")
	p.Demand(web, &Demand{Need: Activator, Services: []string{"narrow", "wide"}})

	if _, err := p.Reconcile(t.Context(), client.ObjectKeyFromObject(wide)); err == nil || p.Stands(t.Context(), wide) {
		t.Errorf("a Service over the share was published: %v", err)
	}
	if awaited := route.ProgressOf(p.Routes(t.Context(), wide, web, nil)).Publishing.String(); !strings.Contains(awaited, "more than its 3 ports") {
		t.Errorf("the wait does not name its cause: %q", awaited)
	}
	if _, err := p.Reconcile(t.Context(), client.ObjectKeyFromObject(narrow)); err != nil || !p.Stands(t.Context(), narrow) {
		t.Errorf("a Service within the share was not published: %v", err)
	}
}
