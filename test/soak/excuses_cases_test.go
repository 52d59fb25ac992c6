//go:build soak

package soak

import (
	"context"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lull.dev/lull/test/harness"
)

// A rule that accepts too much would hide a new loss, so each has cases on both sides. Times are in seconds from the fault.
func TestSoakExcusesOnlyWhatAFaultMayCost(t *testing.T) {
	fault := time.Now()
	at := func(seconds float64) time.Time { return fault.Add(time.Duration(seconds * float64(time.Second))) }
	pod := func(app string, node harness.Node, ip string) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}},
			Spec:       corev1.PodSpec{NodeName: node.Name()}, Status: corev1.PodStatus{PodIP: ip},
		}
	}
	routes := &routeHistory{listings: map[string][]listing{}}
	route := func(service string, seconds float64, pods ...corev1.Pod) {
		slice := &discoveryv1.EndpointSlice{}
		slice.UID, slice.Labels = types.UID(service), map[string]string{discoveryv1.LabelServiceName: service}
		for _, p := range pods {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{p.Status.PodIP}})
		}
		routes.record(slice, at(seconds))
	}
	replica, awake := pod("", 2, "10.244.2.1"), pod("awake", 1, "10.244.1.2")
	steadyThere, steadyElsewhere := pod("steady", 2, "10.244.2.3"), pod("steady", 1, "10.244.1.3")
	route("asleep", -60, replica)
	route("awake", -60, replica)
	route("awake", -20, awake)
	route("steady", -60, steadyThere, steadyElsewhere)
	route("steady", 45, steadyElsewhere)

	kill := lostWithProcess(routes, replica, fault)
	outage := lostWithNode(routes, nodeOutage{
		node: 2, lost: fault, reconnected: at(70), recovered: at(90),
		replicas: []corev1.Pod{replica}, pods: []corev1.Pod{awake, steadyThere, steadyElsewhere, pod("alone", 2, "10.244.2.4")},
	})
	failed := func(workload string, began, ended float64, err error) failure {
		return failure{workload: workload, from: 1, began: at(began), ended: at(ended), err: err}
	}
	reset, refused, timeout := syscall.ECONNRESET, syscall.ECONNREFUSED, context.DeadlineExceeded
	answered, fromThere := failed("asleep", -1, 1, nil), failed("awake", 60, 65, timeout)
	answered.status, fromThere.from = http.StatusServiceUnavailable, 2
	dial := func(port int, err error) error {
		return &net.OpError{Op: "dial", Source: &net.TCPAddr{Port: port}, Err: err}
	}
	unreachable := dial(40000, syscall.EHOSTUNREACH)
	after := func(err error) func(failure) bool {
		return func(f failure) bool { return f.repeats(failed("asleep", 1, 4, err)) }
	}

	for _, c := range []struct {
		name    string
		excuses func(failure) bool
		failure failure
		want    bool
	}{
		{"held by the killed replica", kill, failed("asleep", -1, 0.1, reset), true},
		{"begun after the kill", kill, failed("asleep", 0.2, 0.3, reset), false},
		{"ended before the kill", kill, failed("asleep", -1, -0.1, reset), false},
		{"broken long after the kill", kill, failed("asleep", -1, 6, reset), false},
		{"refused at the kill", kill, failed("asleep", 0, 0.1, refused), false},
		{"left waiting at the kill", kill, failed("asleep", -1, 1, timeout), false},
		{"answered with an error at the kill", kill, answered, false},
		{"for a workload that had woken before the kill", kill, failed("awake", -1, 0.1, reset), false},
		{"from the lost node", outage, fromThere, true},
		{"for a pod there that is still in its Service", outage, failed("steady", 40, 100, timeout), true},
		{"for a pod there that has left its Service", outage, failed("steady", 50, 100, timeout), false},
		{"for the only pod, which is there", outage, failed("alone", 60, 61, refused), true},
		{"begun after the node's recovery", outage, failed("alone", 91, 92, refused), false},
		{"for the activator there", outage, failed("asleep", 7, 71, refused), true},
		{"for the activator there, once it should have been removed", outage, failed("asleep", 9, 100, timeout), false},
		{"refused while the node is away", outage, failed("asleep", 1, 1.1, refused), false},
		{"for a workload with nothing there", outage, failed("awake", 1, 100, timeout), false},
		{"from the port of an unanswered one", after(unreachable), failed("asleep", 100, 103, unreachable), true},
		{"from that port, once the kernel has forgotten it", after(unreachable), failed("asleep", 125, 128, unreachable), false},
		{"from that port, for another Service", after(unreachable), failed("awake", 100, 103, unreachable), false},
		{"from another port", after(unreachable), failed("asleep", 100, 103, dial(40002, syscall.EHOSTUNREACH)), false},
		{"from the port of a refused one", after(dial(40000, refused)), failed("asleep", 100, 103, unreachable), false},
		{"from an unknown port", after(timeout), failed("asleep", 100, 103, timeout), false},
	} {
		if got := c.excuses(c.failure); got != c.want {
			t.Errorf("a request %s: excused is %t, want %t", c.name, got, c.want)
		}
	}
}
