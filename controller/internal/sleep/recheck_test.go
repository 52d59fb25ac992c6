package sleep

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"lull.dev/lull/api"
	"lull.dev/lull/test/clustertest"
)

func TestRestingRechecksAreSpreadOverTheirPeriod(t *testing.T) {
	const workloads, seconds = 3000, int(restingRecheck / time.Second)
	elected, bySecond := epoch.Add(1234*time.Millisecond), map[time.Time]int{}
	for i := range workloads {
		ref := clustertest.Ref(fmt.Sprint("app-", i))
		wait := untilRecheck(ref, restingRecheck, elected)
		due := elected.Add(wait)
		if next := untilRecheck(ref, restingRecheck, due); wait <= 0 || wait > restingRecheck || next != restingRecheck {
			t.Fatalf("%s waits for %s, and then for %s", ref, wait, next)
		}
		bySecond[due]++
	}
	if most := slices.Max(slices.Collect(maps.Values(bySecond))); len(bySecond) != seconds || most > 2*workloads/seconds {
		t.Errorf("they are due at %d times, and %d of them at once", len(bySecond), most)
	}
}

// reconcilesIn counts the sleep controller's reconciles while something is done.
func (h *history) reconcilesIn(do func()) int {
	total := func() (n float64) {
		families, err := metrics.Registry.Gather()
		if err != nil {
			h.t.Fatal(err)
		}
		for _, family := range families {
			for _, series := range family.Metric {
				if family.GetName() == "controller_runtime_reconcile_total" && series.Label[0].GetValue() == "sleep" {
					n += series.Counter.GetValue()
				}
			}
		}
		return n
	}
	before := total()
	do()
	return int(total() - before)
}

// settleAsleep ends once no recheck is pending for what has changed so far.
func (h *history) settleAsleep() {
	h.until(time.Minute, "sleep", h.asleep)
	h.run(2 * restingRecheck)
}

func TestOnlyASleeperWithSomethingToPollIsPolled(t *testing.T) {
	undisturbed(t, func(h *history) {
		h.settleAsleep()
		if n := h.reconcilesIn(func() { h.run(sleeperResync) }); n != 1 {
			t.Errorf("a plain sleeper was reconciled %d times in %s", n, sleeperResync)
		}
		h.set(strings.TrimPrefix(api.IdledServices, api.Prefix), "primary")
		h.settleAsleep()
		if n := h.reconcilesIn(func() { h.run(4 * restingRecheck) }); n != 4 || !h.asleep() {
			t.Errorf("one with a Service that selects by a pod's label was reconciled %d times in four periods, and is %s", n, h.status().State)
		}
	})
}

// clients is another tenant's namespace.
func clients(labels map[string]string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "clients", Labels: labels}}
}

// egressTo lets the pods of that namespace that have a label out to another namespace.
func egressTo(namespace, label string) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: "clients", Name: "to-" + namespace},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{label: "true"}},
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
			Egress: []networkingv1.NetworkPolicyEgressRule{{To: []networkingv1.NetworkPolicyPeer{
				{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}},
			}}},
		},
	}
}

func TestAnotherTenantsChangesCostASleeperOneReconcileAPeriod(t *testing.T) {
	undisturbed(t, func(h *history) {
		h.api.Put(clients(nil))
		h.settleAsleep()
		if n := h.reconcilesIn(func() {
			for i := range int(4 * restingRecheck / time.Second) {
				h.api.Put(egressTo(web.Namespace, fmt.Sprint("label-", i)))
				h.run(time.Second)
			}
		}); n > 4 || !h.asleep() {
			t.Errorf("it was reconciled %d times in four periods, and is %s", n, h.status().State)
		}
	})
}

func TestASleeperNoticesAChangeThatCutsAClientOff(t *testing.T) {
	trusted := clients(map[string]string{api.TrustedClient: "true"})
	toShop, toLull := egressTo(web.Namespace, "caller"), egressTo(lullNamespace, "waker")
	clientPod := func(name string, labels map[string]string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "clients", Name: name, Labels: labels}}
	}
	class := &networkingv1.IngressClass{
		ObjectMeta: metav1.ObjectMeta{Name: "public"}, Spec: networkingv1.IngressClassSpec{Controller: "nginx.org/ingress-controller"},
	}
	ingress := &networkingv1.Ingress{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: "site"}, Spec: networkingv1.IngressSpec{
		IngressClassName: &class.Name, DefaultBackend: &networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: "web"}},
	}}
	for name, c := range map[string]struct {
		before []client.Object
		change client.Object
		want   api.Reason
	}{
		"a policy":          {[]client.Object{trusted}, toShop, api.ReasonNetworkPolicy},
		"a namespace label": {[]client.Object{clients(nil), toShop}, trusted, api.ReasonNetworkPolicy},
		"a client pod": {
			[]client.Object{trusted, toShop, toLull, clientPod("both", map[string]string{"caller": "true", "waker": "true"})},
			clientPod("cut-off", map[string]string{"caller": "true"}), api.ReasonNetworkPolicy,
		},
		"an Ingress":      {[]client.Object{class}, ingress, api.ReasonUnsupported},
		"an IngressClass": {[]client.Object{ingress}, class, api.ReasonUnsupported},
	} {
		t.Run(name, func(t *testing.T) {
			undisturbed(t, func(h *history) {
				for _, object := range c.before {
					h.api.Put(object.DeepCopyObject().(client.Object))
				}
				h.settleAsleep()
				if !h.asleep() {
					t.Fatalf("it is %s before the change", h.status().Reason)
				}
				h.api.Put(c.change.DeepCopyObject().(client.Object))
				h.until(restingRecheck+h.cacheLag+5*time.Second, "its wake", func() bool { return !h.asleep() })
				h.until(time.Minute, string(c.want), func() bool { return h.status().Reason == c.want })
			})
		})
	}
}
