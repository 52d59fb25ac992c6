package webhook

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestWarnings(t *testing.T) {
	for _, tc := range []struct{ kind, object, want string }{
		{"Deployment", `metadata: {annotations: {lull.dev/idle-after: 1h, lull.dev/idled-at: x}, labels: {lull.dev/enabled: "true"}}`, ""},
		{"Deployment", `metadata: {annotations: {lull.dev/idle-after: soon}}`, `lull.dev/idle-after: "soon" on the workload: use a duration`},
		{"Deployment", `metadata: {annotations: {lull.dev/idle-aftr: 1h}}`, "did you mean lull.dev/idle-after?"},
		{"Deployment", `metadata: {labels: {lull.dev/idle-after: 1h}}`, "make it an annotation"},
		{"Deployment", `spec: {template: {metadata: {annotations: {lull.dev/meter: http}}}}`, "no effect on the pod template"},
		{"Deployment", `spec: {template: {metadata: {labels: {lull.dev/enabled: "false"}}}}`, "no effect on the pod template"},
		{"Deployment", `{metadata: {annotations: {lull.dev/meter: http}}, spec: {template: {metadata: {annotations: {lull.dev/meter: http}}}}}`, ""},
		{"Widget", `{metadata: {annotations: {lull.dev/metric: cpu}}, spec: {template: text}}`, "use concurrency or rps"},
		{"Namespace", `metadata: {labels: {lull.dev/enabled: "Yes"}, annotations: {lull.dev/dry-run: "True"}}`, ""},
		{"Namespace", `metadata: {annotations: {lull.dev/wake-timeout: "0"}}`, "on the Namespace"},
		{"Namespace", `metadata: {labels: {lull.dev/enabled: ture}}`, `is "ture"`},
		{"Namespace", `metadata: {annotations: {lull.dev/enabled: "true"}}`, "make it a label"},
		{"Namespace", `metadata: {name: kube-system, labels: {lull.dev/enabled: "true"}}`, "no sidecar in kube-system"},
	} {
		request := podRequest(must(yaml.YAMLToJSON([]byte(tc.object))))
		request.Kind.Kind = tc.kind
		response := warner{shop(nil).config, shop(nil).lookup}.Handle(t.Context(), request)
		got := strings.Join(response.Warnings, "\n")
		if !response.Allowed || len(response.Warnings) != min(len(tc.want), 1) || !strings.Contains(got, tc.want) {
			t.Errorf("%s %s: allowed is %t, with warnings %q; want %q", tc.kind, tc.object, response.Allowed, got, tc.want)
		}
	}
}
