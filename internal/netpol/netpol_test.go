package netpol

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/workload"
	"lull.dev/lull/test/fakeclock"
)

// world is a reader that, like the controller's cache, copies nothing deeply.
type world struct {
	mu       sync.Mutex
	pods     []corev1.Pod
	policies []networkingv1.NetworkPolicy
	lists    int
}

func (w *world) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	object.SetLabels(map[string]string{
		corev1.LabelMetadataName: key.Name, "team": key.Name[:1], api.TrustedClient: fmt.Sprint(key.Name == "trusted"),
	})
	return nil
}

func (w *world) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	o := new(client.ListOptions).ApplyOptions(options)
	switch list := list.(type) {
	case *networkingv1.NetworkPolicyList:
		w.lists++
		list.Items = slices.Clone(w.policies)
	case *corev1.PodList:
		for _, pod := range w.pods {
			if (o.Namespace == "" || o.Namespace == pod.Namespace) && o.LabelSelector.Matches(labels.Set(pod.Labels)) {
				list.Items = append(list.Items, pod)
			}
		}
	}
	return nil
}

func (w *world) podByIP(_ context.Context, addr netip.Addr) *corev1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, pod := range w.pods {
		if slices.Contains(addrsOf(&pod), addr) {
			return &pod
		}
	}
	return nil
}

func (w *world) addPod(namespace string, podLabels map[string]string, ips ...string) {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: podLabels}, Spec: corev1.PodSpec{NodeName: "node"}}
	for _, ip := range ips {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pods = append(w.pods, pod)
}

// fataler is what testing and rapid have in common.
type fataler interface{ Fatalf(string, ...any) }

// addPolicy takes "namespace: spec", with the spec in YAML's flow style.
func (w *world) addPolicy(t fataler, text string) {
	namespace, spec, _ := strings.Cut(text, ": ")
	p := networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("p", len(w.policies))}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	w.policies = append(w.policies, p)
}

const (
	neighbour = "10.0.0.2" // shop, app=cart
	clientA   = "10.0.1.1" // a, app=client, tier=front
	clientA6  = "fd00:1::1"
	otherA    = "10.0.1.2" // a, app=batch
	clientB   = "10.0.2.1" // b, app=client
	outsider  = "192.0.2.7"
	outsider6 = "2001:db8::7"

	fromA       = "{namespaceSelector: {matchLabels: {team: a}}}"
	toShop      = "{namespaceSelector: {matchLabels: {team: s}}}"
	lull        = "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: lull-system}}}"
	denyEgress  = "policyTypes: [Egress]"
	onlyEgress  = denyEgress + ", egress: "
	clientsOnly = "podSelector: {matchLabels: {app: client}}, "
)

var (
	everyone = []string{neighbour, clientA, clientA6, otherA, clientB, outsider, outsider6}
	web      = Target{Namespace: "shop", Labels: map[string]string{"app": "web"}, Ports: []corev1.ContainerPort{
		{Name: "http", ContainerPort: 8080}, {Name: "admin", ContainerPort: 9090}, {
			Name: "quic", ContainerPort: 8080, Protocol: corev1.ProtocolUDP,
		},
	}}
	http = intstr.FromString("http")
)

func newWorld(t fataler, policies ...string) (*world, *Checker) {
	w := &world{}
	w.addPod("shop", map[string]string{"app": "cart"}, neighbour)
	w.addPod("a", map[string]string{"app": "client", "tier": "front"}, clientA, clientA6)
	w.addPod("a", map[string]string{"app": "batch"}, otherA)
	w.addPod("b", map[string]string{"app": "client"}, clientB)
	w.addPod("lull-system", workload.ComponentLabels, "10.0.9.1", "fd00:9::1")
	w.addPod("lull-system", workload.ComponentLabels, "10.0.9.2", "fd00:9::2")
	for _, text := range policies {
		w.addPolicy(t, text)
	}
	return w, NewChecker(w, w.podByIP, "lull-system", [2]int32{20000, 29999})
}

func but(left ...string) []string {
	return slices.DeleteFunc(slices.Clone(everyone), func(ip string) bool { return slices.Contains(left, ip) })
}

func TestAdmits(t *testing.T) {
	allOfA := []string{clientA, clientA6, otherA}
	for _, test := range []struct {
		name, policies string
		want           []string
	}{
		{"a policy for other pods", "shop: podSelector: {matchLabels: {app: db}}", everyone},
		{"a policy in another namespace", "a: podSelector: {}", everyone},
		{"no policyTypes means ingress", "shop: podSelector: {}", nil},
		{"no policyTypes with egress rules means ingress too", "shop: egress: [{}]", nil},
		{"no policyTypes with egress rules means egress", "a: egress: [{to: [" + lull + "]}]", but(allOfA...)},
		{"rules of a type that is not listed are void", "shop: policyTypes: [Ingress], ingress: [{}], egress: [{ports: [{port: 1}]}]", everyone},
		{"an egress policy does not guard its pods", "shop: podSelector: {matchLabels: {app: web}}, " + denyEgress, everyone},
		{"an empty rule", "shop: ingress: [{}]", everyone},
		{"empty lists in a rule", "shop: ingress: [{from: [], ports: []}]", everyone},
		{"an empty peer", "shop: ingress: [{from: [{}]}]", nil},
		{"a podSelector stays in its namespace", "shop: ingress: [{from: [{podSelector: {}}]}]", []string{neighbour}},
		{"an empty namespaceSelector is pods only", "shop: ingress: [{from: [{namespaceSelector: {}}]}]", but(outsider, outsider6)},
		{"a namespace", "shop: ingress: [{from: [" + fromA + "]}]", allOfA},
		{"both selectors in one peer", "shop: ingress: [{from: [{namespaceSelector: {matchLabels: {team: a}}, podSelector: {matchLabels: " +
			"{app: client}}}]}]", []string{clientA, clientA6}},
		{"two peers", "shop: ingress: [{from: [" + fromA + ", {podSelector: {}}]}]", but(clientB, outsider, outsider6)},
		{"NotIn matches a missing label but no outsider", "shop: ingress: [{from: [{namespaceSelector: {}, podSelector: {matchExpressions: " +
			"[{key: tier, operator: NotIn, values: [front]}]}}]}]", []string{neighbour, otherA, clientB}},
		{"policies add up", "shop: podSelector: {}; shop: ingress: [{from: [" + fromA + "]}]", allOfA},
		{"a block with an exception", "shop: ingress: [{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.1.0/24]}}]}]",
			[]string{neighbour, clientB, outsider}},
		{"an exception binds only its block", "shop: ingress: [{from: [{ipBlock: {cidr: 10.0.1.0/24, except: [10.0.1.0/30]}}, {ipBlock: " +
			"{cidr: 10.0.1.2/32}}]}]", []string{otherA}},
		{"an IPv6 block", "shop: ingress: [{from: [{ipBlock: {cidr: '::/0', except: ['fd00::/8']}}]}]", []string{outsider6}},
		{"the port's number", "shop: ingress: [{ports: [{port: 8080}]}]", everyone},
		{"the port's name", "shop: ingress: [{ports: [{port: http}]}]", everyone},
		{"other ports", "shop: ingress: [{ports: [{port: admin}, {port: 80}, {port: unknown}, {port: quic}]}]", nil},
		{"another protocol", "shop: ingress: [{ports: [{port: 8080, protocol: UDP}, {protocol: SCTP}]}]", nil},
		{"all of TCP", "shop: ingress: [{ports: [{protocol: TCP}]}]", everyone},
		{"endPort is included", "shop: ingress: [{ports: [{port: 8000, endPort: 8080}]}]", everyone},
		{"ranges on both sides", "shop: ingress: [{ports: [{port: 8000, endPort: 8079}, {port: 8081, endPort: 9000}]}]", nil},
		{"peers and ports must be in one rule", "shop: ingress: [{from: [" + fromA +
			"], ports: [{port: 1}]}, {from: [{podSelector: {}}], ports: [{port: 8080}]}]", []string{neighbour}},
		{"egress to the activator is not egress to the target", "a: " + clientsOnly + onlyEgress + "[{to: [" + lull + "]}]",
			but(clientA, clientA6)},
		{"egress by the target's port name", "a: " + onlyEgress + "[{to: [" + toShop + "], ports: [{port: http}]}]", everyone},
		{"egress to the pod network of one family", "a: " + onlyEgress + "[{to: [{ipBlock: {cidr: 10.0.0.0/8}}]}]", but(clientA6)},
		{"egress to the internet alone", "b: " + onlyEgress + "[{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]", but(clientB)},
	} {
		t.Run(test.name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				_, checker := newWorld(t, strings.Split(test.policies, "; ")...)
				for _, ip := range everyone {
					addr := netip.MustParseAddr(ip)
					byName := checker.Admits(t.Context(), addr, web, http)
					mappedByNumber := checker.Admits(t.Context(), netip.AddrFrom16(addr.As16()), web, intstr.FromInt32(8080))
					if want := slices.Contains(test.want, ip); byName != want || mappedByNumber != want {
						t.Errorf("%s: admitted %t and %t, want %t", ip, byName, mappedByNumber, want)
					}
				}
			})
		})
	}
}

func TestAdmitsWaitsOnlyWhereThePodMatters(t *testing.T) {
	for _, test := range []struct {
		name, policy, appears string
		want                  bool
		takes                 time.Duration
	}{
		{"nothing guards the target", "b: podSelector: {}", "a", true, 0},
		{"a new pod is admitted once it is known", "shop: ingress: [{from: [" + fromA + "]}]", "a", true, time.Second},
		{"a stranger is refused in the end", "shop: ingress: [{from: [" + fromA + "]}]", "", false, identifyFor},
		{"a new pod cannot outrun its egress rules", "a: " + denyEgress, "a", false, time.Second},
		{"egress rules delay no stranger", "a: " + denyEgress, "", true, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			fakeclock.Test(t, func(t *testing.T) {
				w, checker := newWorld(t, test.policy)
				if test.appears != "" {
					w.addPod(test.appears, nil)
					defer time.AfterFunc(time.Second-time.Millisecond, func() { w.addPod(test.appears, nil, "10.0.1.9") }).Stop()
				}
				start := time.Now()
				if got := checker.Admits(t.Context(), netip.MustParseAddr("10.0.1.9"), web, http); got != test.want || time.Since(start) != test.takes {
					t.Errorf("admitted %t after %s, want %t after %s", got, time.Since(start), test.want, test.takes)
				}
			})
		})
	}
}

func TestAHostNetworkPodIsItsNode(t *testing.T) {
	w, checker := newWorld(t, "shop: ingress: [{from: ["+fromA+"]}]")
	w.pods[1].Spec.HostNetwork = true
	if checker.Admits(t.Context(), netip.MustParseAddr(clientA), web, http) {
		t.Error("a selector admitted a node's address")
	}
}

// followAdvice adds the policies that Blocker asks for, and returns what it said of each.
func followAdvice(t fataler, w *world, checker *Checker) []string {
	var said []string
	for range 20 {
		found, err := checker.Blocker(context.Background(), web, []intstr.IntOrString{http})
		message := found.Message()
		if err != nil || len(message) > maxMessage {
			t.Fatalf("%d bytes, %v", len(message), err)
		}
		if message == "" {
			return said
		}
		prose, manifest := found.Problem, found.Manifest
		var advised networkingv1.NetworkPolicy
		if err := yaml.UnmarshalStrict([]byte(manifest), &advised); err != nil || len(validation.IsDNS1123Subdomain(advised.Name)) > 0 {
			t.Fatalf("no valid policy in %q: %v", message, err)
		}
		said, w.policies = append(said, prose), append(w.policies, advised)
	}
	t.Fatalf("the advice does not help: %q", said)
	return nil
}

func TestBlocker(t *testing.T) {
	const (
		intoTarget     = "NetworkPolicy shop/p0 does not admit Lull's activator to port 8080."
		outOfActivator = "NetworkPolicy lull-system/p0 does not let Lull's activator out to port 8080 of these pods."
		intoActivator  = "NetworkPolicy lull-system/p0 does not admit every client to Lull's activator."
		outOfA         = "NetworkPolicy a/p0 lets its pods out to this workload but not to Lull's activator."
		clientsToShop  = "a: " + clientsOnly + onlyEgress + "[{to: [" + toShop + "]}]; "
		toLull         = onlyEgress + "[{to: [" + lull + "]}]"
		allPodsIn      = "lull-system: ingress: [{from: [{namespaceSelector: {}}]}]"
	)
	for _, test := range []struct{ name, policies, want string }{
		{"an unrelated policy", "b: podSelector: {}", ""},
		{"only A may enter", "shop: ingress: [{from: [" + fromA + "]}]", intoTarget},
		{"A and Lull may enter", "shop: ingress: [{from: [" + fromA + ", " + lull + "]}]", ""},
		{"Lull may enter another port", "shop: ingress: [{from: [" + fromA + "]}, {from: [" + lull + "], ports: [{port: admin}]}]", intoTarget},
		{"a block with one replica", "shop: ingress: [{from: [{ipBlock: {cidr: 10.0.9.1/32}}]}]", intoTarget},
		{"a block with both replicas", "shop: ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]", ""},
		{"a port with no clients", "shop: podSelector: {}", ""},
		{"Lull may not leave", "lull-system: " + onlyEgress + "[{ports: [{port: 443}]}]", outOfActivator},
		{"nobody may reach Lull", "lull-system: ingress: [{ports: [{port: 9444}]}]", intoActivator},
		{"all pods may reach Lull, but the target admits more", allPodsIn, intoActivator},
		{"all pods may reach Lull, and the target admits no more", allPodsIn + "; shop: ingress: [{from: [{namespaceSelector: {}}]}]", ""},
		{"a policy for Lull's webhook", "lull-system: podSelector: {matchLabels: {app.kubernetes.io/component: webhook}}", ""},
		{"a client may reach the target alone", "a: " + onlyEgress + "[{to: [" + toShop + "]}]", outOfA},
		{"a client may reach the target's port anywhere", "a: " + onlyEgress + "[{ports: [{port: 8080}]}]", outOfA},
		{"a client may reach that port of the pod network", "a: " + onlyEgress +
			"[{to: [{ipBlock: {cidr: 10.0.0.0/8}}], ports: [{port: 8080}]}]", outOfA},
		{"a client may reach everything", "a: " + onlyEgress + "[{}]", ""},
		{"pods may reach DNS and the internet", "a: " + onlyEgress +
			"[{ports: [{port: 53}]}, {to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]", ""},
		{"the target would refuse that client", clientsToShop + "shop: ingress: [{from: [" + lull +
			", {namespaceSelector: {}, podSelector: {matchLabels: {app: batch}}}]}]", ""},
		{"a wider policy opens the way", clientsToShop + "a: " + toLull, ""},
		{"a policy by another label opens the way", clientsToShop + "a: podSelector: {matchLabels: {tier: front}}, " + toLull, ""},
		{"a policy for other pods opens the way", clientsToShop + "a: podSelector: {matchLabels: {app: batch}}, " + toLull, outOfA},
		{"a client with no pod yet", "a: podSelector: {matchLabels: {app: nightly}}, " + onlyEgress + "[{to: [" + toShop + "]}]; a: " +
			clientsOnly + toLull, outOfA},
		{"two ranges cover the activator's", clientsToShop + "a: " + onlyEgress +
			"[{ports: [{port: 25000, endPort: 29999}, {port: 20000, endPort: 24999}]}]", ""},
		{"two ranges leave a gap", clientsToShop + "a: " + onlyEgress +
			"[{ports: [{port: 25001, endPort: 29999}, {port: 20000, endPort: 24999}]}]", outOfA},
		{"a namespace that keeps to itself", "shop: ingress: [{from: [{podSelector: {}}]}], egress: [{to: [{podSelector: {}}]}]",
			intoTarget + "NetworkPolicy shop/p0 lets its pods out to this workload but not to Lull's activator."},
	} {
		t.Run(test.name, func(t *testing.T) {
			w, checker := newWorld(t, strings.Split(test.policies, "; ")...)
			if got := strings.Join(followAdvice(t, w, checker), ""); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

// Once the advice is followed, exactly the pods that could reach the target can do so through the activator.
func TestAdviceStrandsNoClientAndAdmitsNoOther(t *testing.T) {
	peers := []string{fromA, toShop, lull, "{podSelector: {}}", "{namespaceSelector: {}}",
		"{namespaceSelector: {}, podSelector: {matchLabels: {app: client}}}", "{ipBlock: {cidr: 10.0.0.0/8}}", ""}
	ports := []string{"", "{port: http}", "{port: 9090}", "{port: 20000, endPort: 29999}", "{port: 8000, endPort: 25000}"}
	selectors := []string{
		"{}", "{matchLabels: {app: web}}", "{matchLabels: {app: client}}", "{matchExpressions: [{key: tier, operator: Exists}]}",
	}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "") }
		w, checker := newWorld(t)
		for range rapid.IntRange(1, 6).Draw(t, "policies") {
			rules := pick("policyTypes: [Ingress], ingress: [{from", onlyEgress+"[{to")
			w.addPolicy(t, fmt.Sprintf("%s: podSelector: %s, %s: [%s], ports: [%s]}]", pick("shop", "a", "b", "lull-system"),
				pick(selectors...), rules, pick(peers...), pick(ports...)))
		}
		ctx := context.Background()
		admitted := func() []string {
			return slices.DeleteFunc([]string{neighbour, clientA, otherA, clientB}, func(ip string) bool {
				return !checker.Admits(ctx, netip.MustParseAddr(ip), web, http)
			})
		}
		before := admitted()
		followAdvice(t, w, checker)
		if after := admitted(); !slices.Equal(before, after) {
			t.Fatalf("admitted %v before the advice and %v after", before, after)
		}
		x, _ := checker.index(ctx)
		passes := func(from, to *endpoint, port int32) bool {
			return x.isolating(egress, from).allow(egress, from, to, span{port, port}) &&
				x.isolating(ingress, to).allow(ingress, from, to, span{port, port})
		}
		activators, _ := checker.activators(ctx)
		target, _ := checker.destination(ctx, web, false)
		target.addrs = []netip.Addr{netip.MustParseAddr("10.0.0.1")}
		for _, ip := range before {
			pod := w.podByIP(ctx, netip.MustParseAddr(ip))
			source, _ := checker.endpoint(ctx, pod.Namespace, pod.Labels)
			source.addrs = addrsOf(pod)
			if !passes(source, activators[0], 20000) || !passes(source, activators[1], 29999) || !passes(activators[0], target, 8080) {
				t.Fatalf("%s is stranded", ip)
			}
		}
	})
}

func TestLongNamesAndSelectorsFitAnEvent(t *testing.T) {
	w, checker := newWorld(t, "shop: ingress: [{from: ["+fromA+"]}]")
	w.policies[0].Name = strings.Repeat("a.", 126) + "a"
	if said := followAdvice(t, w, checker); len(said) != 1 {
		t.Errorf("said %q", said)
	}
	_, checker = newWorld(t, "shop: podSelector: {matchExpressions: [{key: app, operator: In, values: ["+strings.Repeat("web, ",
		300)+"]}]}, ingress: [{from: ["+fromA+"]}]")
	found, _ := checker.Blocker(t.Context(), web, []intstr.IntOrString{http})
	if message := found.Message(); len(message) > maxMessage || !strings.Contains(message, "same podSelector") {
		t.Errorf("said %q", message)
	}
}

func crowded(t fataler, namespaces int) (*world, *Checker) {
	w, checker := newWorld(t, "shop: ingress: [{from: ["+lull+"]}]")
	for i := range namespaces {
		w.addPolicy(t, fmt.Sprintf("n%d: ingress: [{from: [{podSelector: {}}]}], egress: [{to: [{podSelector: {}}]}]", i))
		w.addPolicy(t, fmt.Sprintf("n%d: %s[{to: [{namespaceSelector: {}}], ports: [{port: 53}]}]", i, onlyEgress))
	}
	return w, checker
}

func TestManyPoliciesAreListedOnceASecond(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		w, checker := crowded(t, fewPolicies)
		admits := func() bool { return checker.Admits(t.Context(), netip.MustParseAddr(clientA), web, http) }
		if first, second := admits(), admits(); first || second || w.lists != 1 {
			t.Fatalf("admitted %t and %t, with %d lists", first, second, w.lists)
		}
		w.policies[0].Spec.Ingress[0].From, w.policies[0].ResourceVersion = nil, "2"
		time.Sleep(Staleness)
		if !admits() {
			t.Error("the edit was not seen")
		}
	})
}

func BenchmarkBlocker(b *testing.B) {
	for _, namespaces := range []int{0, 100, 1000} {
		b.Run(fmt.Sprint(2*namespaces+1, " policies"), func(b *testing.B) {
			_, checker := crowded(b, namespaces)
			for b.Loop() {
				if message, err := checker.Blocker(b.Context(), web, []intstr.IntOrString{http}); message.Found() || err != nil {
					b.Fatal(message, err)
				}
			}
		})
	}
}
