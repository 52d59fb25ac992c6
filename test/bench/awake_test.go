//go:build bench

package bench

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api"
	"lull.dev/lull/test/app"
	"lull.dev/lull/test/harness"
)

var wrkFigures = regexp.MustCompile(`(?s)\s99%\s+(\S+).*Requests/sec:\s+(\S+)`)

func wrk(e *harness.Env, url string, keepAlive bool) (perSecond, p99 float64) {
	args := []string{"--threads=1", "--connections=32", "--duration=1s", "--latency", url}
	if !keepAlive {
		args = append(args, "--header=Connection: close")
	}
	output := e.Run("wrk", args...)
	figures := wrkFigures.FindStringSubmatch(output)
	if figures == nil || regexp.MustCompile(`Non-2xx|Socket errors`).MatchString(output) {
		e.T.Fatalf("wrk says:\n%s", output)
	}
	latency, err := time.ParseDuration(figures[1])
	e.Must(err)
	perSecond, err = strconv.ParseFloat(figures[2], 64)
	e.Must(err)
	return perSecond, latency.Seconds()
}

// side is one of the two things compared: a pod to load, after a step that sets the node up for it.
type side struct {
	workload *harness.Workload
	prepare  func()
}

// compare loads the two in turn, each first in every other round, and reports the median of the rounds' ratios.
func compare(e *harness.Env, measure string, sides [2]side, baseline string, target float64, keepAlives ...bool) {
	// In the lab's own network, so that the client's supply of ports is not what is measured.
	e.Run("sysctl", "-w", "net.ipv4.tcp_max_tw_buckets=1000", "net.netfilter.nf_conntrack_tcp_timeout_time_wait=1")
	for _, keepAlive := range keepAlives {
		var rates, tails, absolute []float64
		for round := range *runs {
			var rate, p99 [2]float64
			for _, i := range []int{round % 2, 1 - round%2} {
				if sides[i].prepare != nil {
					sides[i].prepare()
				}
				slice := sides[i].workload.PodSlices()[0]
				rate[i], p99[i] = wrk(e, fmt.Sprintf("http://%s:%d/", slice.Endpoints[0].Addresses[0], *slice.Ports[0].Port), keepAlive)
			}
			rates, tails, absolute = append(rates, rate[0]/rate[1]), append(tails, p99[1]/p99[0]), append(absolute, rate[1])
		}
		report(e.T, measure+map[bool]string{true: ", keep-alive", false: ", new connections"}[keepAlive]+": throughput, p99",
			fmt.Sprintf("%.2f× (quartiles %.2f–%.2f), %.2f×", median(rates), quantile(rates, 25), quantile(rates, 75), median(tails)),
			fmt.Sprintf("%s: %.0f a second", baseline, median(absolute)), fmt.Sprint(target, "×"), min(median(rates), median(tails)) >= target)
	}
}

// The kernel reports every closed socket on the node while any sidecar listens for them. So the baseline runs
// with no sidecar listening, and the second comparison shows what an idle neighbour's sidecar costs.
func TestSocketMeterThroughput(t *testing.T) {
	e, plain := exclusive(t)
	managed, unmanaged := e.Deploy("web"), plain.Deploy("web")
	ignoring := func(ports string) func() {
		return func() { managed.Set("ignore-ports", ports); time.Sleep(300 * time.Millisecond) }
	}
	baseline := side{unmanaged, ignoring("http")}
	sidecar := e.PID(managed.Pods()[0], api.SidecarContainer)
	began, used := time.Now(), e.Usage(sidecar).CPUSeconds
	compare(e, "Awake", [2]side{{managed, ignoring("")}, baseline}, "no Lull", 0.98, true, false)
	t.Logf("meanwhile the sidecar used %.1f millicores", 1000*(e.Usage(sidecar).CPUSeconds-used)/time.Since(began).Seconds())
	compare(e, "Any pod beside an idle sidecar", [2]side{{unmanaged, ignoring("")}, baseline}, "no Lull", 0.98, false)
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
	compare(e, "Awake, http meter", [2]side{{workload: e.Deploy("web", harness.Setting("meter", "http"))}, {workload: nginx}}, "nginx", 0.7, true, false)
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
		config := fmt.Sprintf("global\n maxconn 100\nlisten app\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n %s\n bind :8000\n server app %s:%d\n",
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
