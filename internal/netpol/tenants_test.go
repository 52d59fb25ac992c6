package netpol

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/record"

	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/test/fakeclock"
)

const toAnyAddress = onlyEgress + "[{to: [{ipBlock: {cidr: 0.0.0.0/0}}], ports: [{port: 8080}]}]"

func TestAnotherNamespaceKeepsAWorkloadAwakeOnlyByConsent(t *testing.T) {
	for _, test := range []struct{ name, policies, want string }{
		{"a stranger", "a: " + toAnyAddress, ""},
		{"a stranger that names the namespace", "a: " + onlyEgress + "[{to: [" + toShop + "]}]", ""},
		{"a target that admits everyone", "a: " + toAnyAddress + "; shop: ingress: [{from: [{namespaceSelector: {}}]}]", ""},
		{"a target that names the client", "a: " + toAnyAddress + "; shop: ingress: [{from: [" + fromA + ", " + lull + "]}]",
			"in the namespace a "},
		{"a trusted client", "trusted: " + toAnyAddress, "in the namespace trusted "},
		{"the target's own namespace", "shop: " + toAnyAddress, "NetworkPolicy shop/p0 "},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, checker := newWorld(t, strings.Split(test.policies, "; ")...)
			found, err := checker.TenantBlocker(t.Context(), web, []intstr.IntOrString{http})
			got := found.Message()
			if err != nil || !strings.Contains(got, test.want) || (got == "") != (test.want == "") ||
				strings.Contains(strings.ReplaceAll(got, "shop/p0", ""), "/p0") {
				t.Errorf("got %q and %v, want %q", got, err, test.want)
			}
		})
	}
}

func TestAStrandedPolicyIsToldOnceAndLearnsNoName(t *testing.T) {
	_, checker := newWorld(t, "a: "+toAnyAddress, "b: "+onlyEgress+"[{}]")
	events := record.NewFakeRecorder(10)
	for range 2 {
		checker.WarnCutOff(t.Context(), web, []intstr.IntOrString{http}, events)
	}
	if len(events.Events) != 1 {
		t.Fatalf("got %d Events", len(events.Events))
	}
	if event := <-events.Events; !strings.Contains(event, "a/p0") || !strings.Contains(event, addThis) ||
		strings.Contains(event, web.Namespace) {
		t.Errorf("got %q", event)
	}
}

func TestAStuckPodDelaysNoClientFromOutside(t *testing.T) {
	const node = "10.0.200.1"
	for _, source := range []string{outsider, outsider6, node} {
		fakeclock.Test(t, func(t *testing.T) {
			w, checker := newWorld(t, "a: "+denyEgress)
			w.addPod("a", nil)
			w.pods[0].Status.HostIP = node
			start := time.Now()
			if !checker.Admits(t.Context(), netip.MustParseAddr(source), web, http) || time.Since(start) != 0 {
				t.Errorf("%s was refused, or waited for %s", source, time.Since(start))
			}
		})
	}
}

func TestTooManyPoliciesCountOnlyAgainstTheirOwnNamespace(t *testing.T) {
	for namespace, want := range map[string]string{"trusted": "", "shop": "more than 500 NetworkPolicies"} {
		_, checker := newWorld(t, slices.Repeat([]string{namespace + ": " + toAnyAddress}, tuning.MaxNamespacePolicies+1)...)
		if got, err := checker.TenantBlocker(t.Context(), web, []intstr.IntOrString{http}); err != nil ||
			!strings.Contains(got.Problem, want) || got.Found() != (want != "") {
			t.Errorf("with them in %s: %q, %v", namespace, got, err)
		}
	}
}

func TestUnenforcedPoliciesNeitherRefuseNorKeepAwake(t *testing.T) {
	for _, unenforced := range []bool{false, true} {
		fakeclock.Test(t, func(t *testing.T) {
			_, checker := newWorld(t, "shop: ingress: [{from: ["+fromA+"]}]")
			checker.Unenforced = unenforced
			why, err := checker.TenantBlocker(t.Context(), web, []intstr.IntOrString{http})
			if admitted := checker.Admits(t.Context(), netip.MustParseAddr(outsider), web, http); err != nil || admitted != unenforced ||
				why.Found() == unenforced {
				t.Errorf("unenforced is %t, admitted is %t, and it says %q, %v", unenforced, admitted, why, err)
			}
		})
	}
}

func TestRefusesOnlyWhatIsCertain(t *testing.T) {
	const node, gonePod = "10.0.200.1", "10.0.201.1"
	w, checker := newWorld(t, "shop: ingress: [{from: ["+fromA+"]}]")
	w.addPod("a", nil, "10.0.202.1")
	w.addPod("b", nil, "10.0.202.2")
	w.pods[0].Status.HostIP = node
	for source, want := range map[string]bool{"10.0.202.1": false, "10.0.202.2": true, node: true, outsider: true, gonePod: false} {
		for port, wakes := range map[int32]bool{8080: true, 9999: false} {
			if got := checker.Refuses(t.Context(), netip.MustParseAddr(source), port, web, []intstr.IntOrString{http}); got != (want && wakes) {
				t.Errorf("%s on port %d: %t", source, port, got)
			}
		}
	}
}
