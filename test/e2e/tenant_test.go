//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/tuning"
	"lull.dev/lull/test/harness"
)

// It is serial because the other tenant's policy affects every namespace.
func TestATenantReachesOnlyItsOwnNamespace(t *testing.T) {
	e := harness.Serial(t)
	web := e.Deploy("web")
	greedy, stranger := e.NewNamespace(), e.NewNamespace(harness.Disabled)
	stranger.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: anywhere}, spec: {
  policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0}}], ports: [{port: http}]}]}}`)
	wordy := greedy.Deploy("wordy", harness.Setting("depends-on", strings.Repeat("other,", 7000)))
	wide := greedy.Deploy("wide", harness.Asleep)

	// A Service that the activator has no room for must not be left with nothing behind it.
	service := harness.Service("many", "wide", "http")
	for port := range int32(tuning.MaxNamespacePorts) {
		service.Spec.Ports = append(service.Spec.Ports,
			corev1.ServicePort{Name: fmt.Sprint("p", port), Port: 10000 + port, TargetPort: service.Spec.Ports[0].TargetPort})
	}
	greedy.Create(service)
	wide.WaitEvent(api.ReasonOverLimit, "activatorPortsPerNamespace")
	wide.WaitReady(1)
	wordy.WaitEvent(api.ReasonInvalidSetting, "too long")
	e.Must(e.Client.Delete(e.Ctx, service)) // its rules would slow the proxy

	web.WaitAsleep()
	web.Get("/")
	web.WaitAsleep()
	stranger.WaitEvent("NetworkPolicy", "anywhere", api.ReasonNetworkPolicy, "lull-egress")

	own := web.ActivatorSlices()[0]
	forged := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: stranger.Namespace, Name: "forged", Labels: own.Labels}, AddressType: own.AddressType,
		Ports: own.Ports,
	}
	moved := own.DeepCopy()
	moved.Ports[0].Port = new(int32(20000))
	moved.Ports[0].Name = new("moved")
	for what, err := range map[string]error{
		"create": e.Client.Create(e.Ctx, forged), "change": e.Client.Patch(e.Ctx, moved, client.MergeFrom(&own)),
	} {
		if err == nil || !strings.Contains(err.Error(), "Only Lull may") {
			t.Errorf("someone else could %s an activator's slice: %v", what, err)
		}
	}

	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: stranger.Namespace}}
	e.Edit(namespace, func() { namespace.Labels[api.TrustedClient] = "true" })
	defer e.Edit(namespace, func() { delete(namespace.Labels, api.TrustedClient) })
	if event := web.WaitEvent(api.ReasonNetworkPolicy, stranger.Namespace); strings.Contains(event.Message, "anywhere") {
		t.Errorf("the Event names another namespace's policy: %s", event.Message)
	}
	web.WaitReady(1)
}
