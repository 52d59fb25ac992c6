//go:build bench

package bench

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api"
	"lull.dev/lull/test/app"
	"lull.dev/lull/test/harness"
)

func TestSocketMeterThroughput(t *testing.T) {
	e, plain := exclusive(t)
	unmanaged := side{workload: plain.Deploy("web")}
	twins := compare(e, [2]side{{workload: plain.Deploy("twin")}, unmanaged}, *pairs, false)
	t.Logf("the method's own error: two pods with no Lull compare as %s", twins)

	managed := e.Deploy("web")
	sidecar := e.PID(managed.Pods()[0], api.SidecarContainer)
	began, used := time.Now(), e.Usage(sidecar).CPUSeconds
	// Under new connections the sidecar does not listen for closed ones, so it is no burden on the baseline.
	for _, keepAlive := range []bool{true, false} {
		compare(e, [2]side{{workload: managed}, unmanaged}, *pairs, keepAlive).report(e, "Awake", "no Lull", 0.98)
	}
	t.Logf("meanwhile the sidecar used %.1f millicores", 1000*(e.Usage(sidecar).CPUSeconds-used)/time.Since(began).Seconds())

}

// A sidecar bears on other pods in two ways: by the CPU that it uses, and by listening for closed sockets.
func TestBesideABusyPod(t *testing.T) {
	e, plain := exclusive(t)
	busy, idle := plain.Deploy("web"), e.Deploy("idle", harness.Probes(0))
	time.Sleep(time.Minute)
	e.Eventually("the idle sidecar to stop listening", func() error {
		return harness.Expect(closeListeners(e, idle) == 0, "it still listens")
	})
	sidecar := e.PID(idle.Pods()[0], api.SidecarContainer)

	// A real sidecar takes a minute to stop listening again, so a subscription like its own takes the turns in its place.
	subscribe := closeSubscription(e, sidecar)
	listening := func(on bool) side { return side{busy, func() { subscribe(on) }} }
	for _, keepAlive := range []bool{true, false} {
		compare(e, [2]side{listening(true), listening(false)}, *pairs, keepAlive).
			report(e, "Any pod beside a sidecar that listens", "no Lull", 0.98)
	}
	subscribe(false)

	after := func(signal unix.Signal) side { return side{busy, func() { e.Must(unix.Kill(sidecar, signal)) }} }
	defer after(unix.SIGCONT).prepare()
	compare(e, [2]side{after(unix.SIGCONT), after(unix.SIGSTOP)}, *pairs, false).report(e, "Any pod beside an idle sidecar", "no Lull", 0.98)
	if closeListeners(e, idle) > 0 {
		t.Error("the idle sidecar has begun to listen, which has slowed the baseline too")
	}
}

// closeSubscription opens a sock_diag socket in a process's network. Its result joins or leaves the groups for closed TCP sockets.
func closeSubscription(e *harness.Env, pid int) (subscribe func(on bool)) {
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	e.Must(err)
	var fd int
	var opening errgroup.Group
	opening.Go(func() (err error) {
		runtime.LockOSThread() // The thread stays in that network, and so must end with this goroutine.
		if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil {
			fd, err = unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
		}
		return err
	})
	e.Must(errors.Join(opening.Wait(), network.Close()))
	e.T.Cleanup(func() { e.Must(unix.Close(fd)) })
	e.Must(unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}))
	return func(on bool) {
		const closedTCP, closedTCP6 = 1, 3
		option := map[bool]int{true: unix.NETLINK_ADD_MEMBERSHIP, false: unix.NETLINK_DROP_MEMBERSHIP}[on]
		for _, group := range []int{closedTCP, closedTCP6} {
			e.Must(unix.SetsockoptInt(fd, unix.SOL_NETLINK, option, group))
		}
	}
}

// closeListeners counts the sock_diag sockets in a pod's network that have joined a group.
func closeListeners(e *harness.Env, w *harness.Workload) int {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/netlink", e.PID(w.Pods()[0], api.SidecarContainer)))
	e.Must(err)
	return len(regexp.MustCompile(`(?m)^\S+ +4 +\d+ +0*[1-9a-f]`).FindAll(table, -1))
}

func TestHTTPMeterThroughput(t *testing.T) {
	e, plain := exclusive(t)
	const config = `daemon off; pid /tmp/pid; error_log stderr; worker_processes auto; events {}
http {
  access_log off; keepalive_requests 1000000;
  client_body_temp_path /tmp/a; proxy_temp_path /tmp/b; fastcgi_temp_path /tmp/c; uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
  upstream app { server 127.0.0.1:8080; keepalive 64; keepalive_requests 1000000; }
  server { listen 8000; location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; } }
}`
	nginx := plain.Deploy("web", withProxy(plain, "nginx", config, "-e", "stderr", "-c"))
	sides := [2]side{{workload: e.Deploy("web", harness.Setting("meter", "http"))}, {workload: nginx}}
	for _, keepAlive := range []bool{true, false} {
		compare(e, sides, *pairs/3, keepAlive).report(e, "Awake, http meter", "nginx", 0.7)
	}
}

// withProxy adds a container that listens on 8000, and points the Service at it. Its last argument is its configuration.
func withProxy(e *harness.Env, program, config string, args ...string) harness.Option {
	image := "lab.local/" + program + ":1"
	e.Lab("pack", image, program)
	file := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: program}, Data: map[string]string{"config": config}}
	e.Create(file)
	return func(s *harness.Spec) {
		s.Service.Spec.Ports[0].TargetPort = intstr.FromInt32(8000)
		s.Pod.Spec.Volumes = []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
			ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: file.Name}},
		}}}
		s.Pod.Spec.Containers = append(s.Pod.Spec.Containers, corev1.Container{
			Name: program, Image: image, Args: append(args, "/config/config"), SecurityContext: s.App().SecurityContext,
			VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/config"}},
		})
	}
}

func TestBulkTransfer(t *testing.T) {
	e, plain := exclusive(t)
	server := e.Deploy("echo", harness.Ports("echo"), harness.Asleep)
	e.WaitListening(server.Addr("echo"))
	// The port goes on forwarding after the wake.
	slice := server.ActivatorSlices()[0]
	routes := []string{net.JoinHostPort(slice.Endpoints[0].Addresses[0], fmt.Sprint(*slice.Ports[0].Port))}
	echoRate(e, routes[0])
	server.WaitWithdrawn()
	for i, options := range []string{"", "option splice-request\n option splice-response"} {
		config := fmt.Sprintf("global\n maxconn 100\nlisten app\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n"+
			" %s\n bind :8000\n server app %s:%d\n",
			options, server.Pods()[0].Status.PodIP, app.PortEcho)
		proxy := plain.Deploy(fmt.Sprint("haproxy-", i), withProxy(plain, "haproxy", config, "-db", "-f"))
		routes = append(routes, proxy.Pods()[0].Status.PodIP+":8000")
	}
	rates := make([][]float64, len(routes))
	for range max(1, *runs/2) {
		for i, route := range routes {
			rates[i] = append(rates[i], echoRate(e, route))
		}
	}
	ratio := median(rates[0]) / max(median(rates[1]), median(rates[2]))
	report(t, "Bulk transfer through the activator", fmt.Sprintf("%.0f MiB/s, %.2f×", median(rates[0]), ratio),
		fmt.Sprintf("HAProxy: %.0f MiB/s, or %.0f with splicing", median(rates[1]), median(rates[2])), "0.9×", ratio >= 0.9)
}

// echoRate sends a stream and reads it back, in MiB a second each way.
func echoRate(e *harness.Env, address string) float64 {
	const mebibytes = 512
	conn, err := harness.Dial(address)
	e.Must(err)
	defer func() { _ = conn.Close() }()
	began := time.Now()
	go func() {
		block := make([]byte, 1<<20)
		for range mebibytes {
			if _, err := conn.Write(block); err != nil {
				return // the reader reports it
			}
		}
	}()
	block := make([]byte, 1<<20)
	for range mebibytes {
		_, err := io.ReadFull(conn, block)
		e.Must(err)
	}
	return mebibytes / time.Since(began).Seconds()
}
