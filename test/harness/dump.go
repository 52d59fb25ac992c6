package harness

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// Logs returns what a pod's container has logged since the test began. "" means the first container.
func (e *Env) Logs(pod corev1.Pod, container string) string {
	e.T.Helper()
	text, err := e.logs(pod, container)
	e.Must(err)
	return text
}

func (e *Env) logs(pod corev1.Pod, container string) (string, error) {
	if container == "" {
		container = pod.Spec.Containers[0].Name
	}
	options := &corev1.PodLogOptions{Container: container, SinceTime: &metav1.Time{Time: e.started}}
	text, err := e.Clientset.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(e.Ctx)
	return string(text), err
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000") }

func lastLines(text string) string {
	const kept = 40
	lines := slices.Collect(strings.Lines(text))
	return strings.Join(lines[max(0, len(lines)-kept):], "")
}

// dump shows what it can. The test has failed already, perhaps because the cluster has.
func (e *Env) dump() {
	var out strings.Builder
	section := func(title, text string, err error) {
		if err != nil {
			text += err.Error()
		}
		if text != "" {
			fmt.Fprintf(&out, "---- %s\n%s\n", title, strings.TrimRight(text, "\n"))
		}
	}

	text, err := e.Try("kubectl", "--namespace", e.Namespace, "get", "sleepers,pods,services,endpointslices", "--output", "wide")
	section("objects at "+clock(time.Now()), text, err)

	events, err := e.events("")
	text = ""
	for _, event := range events {
		if object := event.InvolvedObject; object.Kind != "Pod" || event.Type != corev1.EventTypeNormal {
			text += fmt.Sprintf("%s %s/%s %s: %s\n", clock(eventTime(event)), object.Kind, object.Name, event.Reason, event.Message)
		}
	}
	section("Events", lastLines(text), err)

	var pods corev1.PodList
	section("pods", "", e.Client.List(e.Ctx, &pods, client.InNamespace(e.Namespace), client.HasLabels{api.Injected}, client.Limit(5)))
	for _, pod := range pods.Items {
		text, err := e.logs(pod, api.SidecarContainer)
		section("sidecar of "+pod.Name, lastLines(text), err)
	}

	section("Lull's pods", "", e.Client.List(e.Ctx, &pods, client.InNamespace(LullNamespace)))
	for _, pod := range pods.Items {
		text, err := e.logs(pod, "")
		lines := slices.DeleteFunc(slices.Collect(strings.Lines(text)), func(line string) bool {
			return !e.serial && !strings.Contains(line, e.Namespace)
		})
		section(pod.Name, lastLines(strings.Join(lines, "")), err)
	}
	e.T.Logf("namespace %s:\n%s", e.Namespace, &out)
}
